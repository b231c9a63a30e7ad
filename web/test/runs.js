// Watching, steering and comparing replays.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, eventually, fits, follow, lists, press, rows, shows } from "./support/looking.js";
import { many, order, serve, target } from "./support/servers.js";

const selected = (page) => card(page, "All runs").locator(".marked");

/** Serves three orders that happened an hour apart, so a run at their own pace waits after each. */
async function serveOrders(t, allowed) {
  const server = await serve(t, ["--allow-target", allowed]);
  await server.append(...many(3, (at) => order(`O${at + 1}`, `1${at}:00:00`)));
  return server;
}

test("the comparison follows a run that is being stepped", async (t) => {
  const buggy = await target(t, ({ entity_id }) => ({ body: { charges: entity_id === "O2" ? 2 : 1 } }));
  const fixed = await target(t, () => ({ body: { charges: 1 } }));
  const server = await serveOrders(t, fixed);
  await server.run("replay", "--to", buggy, "--name", "bug");
  await server.post("runs", { to: fixed, name: "fixed", paused: true, speed: "1x" });
  const page = await open(t, server, "runs");
  const differences = card(page, "Differences");
  await shows(selected(page), "paused 0 / 3");
  await press(page, "Resume");
  await shows(selected(page), "running 1 / 3");
  await press(page, "Pause");
  await shows(selected(page), "paused 1 / 3");
  await page.getByLabel("Compare with…").selectOption("bug");
  await shows(differences, /Compared at .* fixed 1 \/ 3/);
  assert.doesNotMatch(await differences.innerText(), /charges/);

  await press(page, "Step");
  await shows(differences, /Compared at .* fixed 2 \/ 3/);
  await shows(rows(differences), "O2 answer $.charges 2 1");
  await fits(page, "runs");
  await press(page, "Step");
  await page.getByLabel("Fields to ignore").fill("charges");
  await press(page, "Apply");
  await shows(differences, "Events that differ: 0 of 3.");
});

test("a run that ends with failures shows as failed, and the selection stays where it is", async (t) => {
  const to = await target(t, ({ entity_id }) => ({ status: entity_id === "O2" ? 422 : 200 }));
  const server = await serveOrders(t, to);
  await server.post("runs", { to, name: "good", entity: ["orders/O1"] });
  const page = await open(t, server, "runs");
  await shows(selected(page), "good finished 1 / 1");
  await server.post("runs", { to, name: "bad" });
  await shows(rows(card(page, "All runs")).first(), "bad failed 3 / 3");
  await lists(page.locator(".badge.good"), ["finished"]);
  await shows(selected(page), "good finished");
  await follow(page, "bad");
  await shows(card(page, "bad"), /Failed 1 .*orders\/O2.*422/);
  await fits(page, "failed-run");
});

test("Stop asks first, and an interrupted run is resumed", async (t) => {
  const received = [];
  const to = await target(t, ({ entity_id }) => {
    received.push(entity_id);
    return {};
  });
  const server = await serveOrders(t, to);
  await server.post("runs", { to, name: "slow", speed: "1x" });
  const page = await open(t, server, "runs");
  await shows(selected(page), "running 1 / 3");
  await press(page, "Stop");
  await shows(page.getByRole("dialog"), "Stop the run slow?");
  await fits(page, "stop");
  await press(page, "Go back");
  await press(page, "Pause");
  await shows(selected(page), "paused 1 / 3");

  await press(page, "Stop");
  await press(page, "Stop the run");
  await shows(selected(page), "interrupted 1 / 3");
  await press(page, "Resume");
  await shows(selected(page), "running");
  await press(page, "Step");
  await eventually(() => assert.deepEqual(received.slice(0, 2), ["O1", "O2"]));
});
