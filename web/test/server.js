// Running queries, and the servers of a cluster.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, fits, lists, press, rows, shows } from "./support/looking.js";
import { ENDLESS, folder, order, serve } from "./support/servers.js";

test("a running query is listed, and can be cancelled", async (t) => {
  const server = await serve(t);
  const page = await open(t, server, "server");
  const queries = card(page, "Running queries");
  await shows(rows(card(page, "Servers")), `${server.url} writer 0 0 ms`);
  const answer = fetch(`${server.url}/v1/sql`, { method: "POST", body: ENDLESS });
  const row = rows(queries).filter({ hasText: "generate_series" });
  await shows(row, "running");
  await fits(page, "server");
  await press(row, "Cancel");
  assert.match(await (await answer).text(), /the query was cancelled/);
  await lists(row, []);
});

test("a follower shows its role and lag, and becomes the writer when that stops", async (t) => {
  const log = ["--log", `file://${folder(t)}`];
  const writer = await serve(t, log);
  await writer.append(order("O1", "10:00:00"));
  const follower = await serve(t, log);
  const page = await open(t, follower, "server");
  const servers = rows(card(page, "Servers"));
  await shows(servers, `${writer.url} writer`);
  await writer.append(order("O2", "10:00:00"));
  const { version } = await writer.request("status");
  await shows(servers, new RegExp(`${follower.url} follower ${version} [\\d.]+ (ms|sec)`));
  await fits(page, "cluster");
  await writer.stop();
  await shows(servers, `${follower.url} writer`);
  assert.equal(await servers.count(), 1);
});
