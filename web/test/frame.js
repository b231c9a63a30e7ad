// What holds on every screen: signing in, a lost server, languages and colours.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, fits, follow, lists, press, rows, shows, versionBar, withQuery } from "./support/looking.js";
import { order, serve, serveDemo } from "./support/servers.js";

test("a token is asked for, and an empty store says what to do", async (t) => {
  const server = await serve(t, [], { REPRISE_TOKEN: "dummy" });
  const page = await open(t, server, "views", { expected: /401/ });
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("alert"), "does not know this token");
  await fits(page, "sign-in");
  await page.getByLabel("Token").fill("dummy");
  await page.keyboard.press("Enter");
  const hints = {
    Views: "no views yet",
    Entities: "no events yet",
    Runs: "Nothing has been replayed",
    Branches: "no branches yet",
    Overview: "no events yet",
  };
  for (const [tab, words] of Object.entries(hints)) {
    await follow(page, tab);
    await shows(page.locator(".empty"), words);
  }
  await fits(page, "empty");
});

test("a limited token sees its own part of the store on each screen", async (t) => {
  const flags = [
    "--token",
    "analyst:read=env:ANALYST",
    "--token-types",
    "analyst=orders",
    "--token-hides",
    "analyst=orders.card",
  ];
  const server = await serve(t, flags, { ANALYST: "dummy" });
  for (const type of ["orders", "salaries"]) {
    const file = server.write(`${type}.csv`, "id,at,status,card\nX1,2024-03-15 10:00,NEW,4111");
    await server.run("import", file, "--entity-type", type, "--entity-id", "id", "--time", "at");
  }
  await server.run("sql", "CREATE MATERIALIZED VIEW statuses AS SELECT status FROM orders");
  const page = await open(t, server, "", { expected: /401/ });
  await page.getByLabel("Token").fill("dummy");
  await page.keyboard.press("Enter");
  await shows(page.locator(".figures"), "Events 1 Entity types 1");
  await follow(page, "Entities");
  await follow(page, "X1");
  await lists(card(page, "State").locator("strong"), ["NEW"]);
  await follow(page, "Views");
  await shows(card(page, "statuses"), /live.*NEW/);
  await page.goto(`${server.url}/#/${withQuery("sql", { q: "SELECT status FROM orders", version: 1 })}`);
  await lists(card(page, "Result").locator("td"), ["NEW"]);

  const headers = { Authorization: "Bearer dummy" };
  for (const path of ["entity-order?entity_type=salaries", "blame?entity_type=salaries&entity_id=X1"]) {
    assert.equal((await fetch(`${server.url}/v1/${path}`)).status, 401);
    assert.equal((await fetch(`${server.url}/v1/${path}`, { headers })).status, 404);
  }
  const compared = await server.request("compare", { method: "POST", headers, body: '{"from": "0"}' });
  assert.match(JSON.stringify(compared), /NEW/);
  assert.doesNotMatch(JSON.stringify(compared), /salaries|4111/);
});

test("an open screen tells of a server that has stopped, and goes on when it is back", async (t) => {
  const server = await serve(t);
  await server.append(order("O1", "10:00:00"));
  const page = await open(t, server, "entities", { expected: /net::ERR/ });
  await shows(rows(page), "O1");
  await server.stop();
  await shows(page.getByRole("alert"), /has not answered since .* may be out of date/);
  await shows(versionBar(page), "Version 1 not connected");
  await shows(rows(page), "O1");
  await fits(page, "stopped");
  await server.restart();
  await server.append(order("O2", "10:00:00"));
  await shows(versionBar(page), "Version 2 following");
  await shows(rows(page), "O2");
  await lists(page.getByRole("alert"), []);

  // A screen that is opened while the server is gone appears by itself too.
  await server.stop();
  await follow(page, "Overview");
  await shows(page.locator("main"), "The server may have stopped.");
  await server.restart();
  await shows(page.locator(".figures"), "Events 2");
});

test("the page follows the browser's language and colours, and remembers another choice", async (t) => {
  const preferences = { locale: "zh-CN", colorScheme: "dark" };
  const page = await open(t, await serveDemo(t), "entity?type=orders&id=ORD-1004", preferences);
  const colours = () => page.evaluate(() => getComputedStyle(document.documentElement).colorScheme);
  await shows(card(page, "状态"), "已变化");
  assert.equal(await colours(), "dark");
  await fits(page, "chinese-dark");
  await press(page, "浅色");
  await press(page, "English");
  await page.reload();
  await shows(card(page, "State"), "changed");
  assert.equal(await colours(), "light");
});
