// The branch picker, and the comparison of two lines.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, enterSql, fits, follow, lists, press, rows, shows, versionBar } from "./support/looking.js";
import { order, serve } from "./support/servers.js";

/** Serves three orders and a view, with a branch on which the largest order is cheaper. */
async function serveBranched(t) {
  const server = await serve(t);
  await server.append(...[20, 50, 140].map((amount, at) => order(`O${at + 1}`, "10:00:00", { amount })));
  await server.sql("CREATE MATERIALIZED VIEW revenue AS SELECT sum(amount) AS total FROM history.orders");
  await server.sql("CREATE BRANCH cheaper");
  await server.run(
    "correct",
    "orders",
    "--where",
    "amount > 100",
    "--set",
    "amount = 126",
    "--branch",
    "cheaper",
    "--yes",
  );
  return server;
}

test("the picked branch holds on every screen", async (t) => {
  const server = await serveBranched(t);
  const page = await open(t, server, "entity?type=orders&id=O3&version=2", { expected: /404/ });
  const picker = page.getByLabel("Branch", { exact: true });
  await lists(card(page, "State").locator("strong"), ["140"]);
  await picker.selectOption("cheaper");
  await lists(card(page, "State").locator("strong"), ["126"]);
  await shows(versionBar(page), "Version 3 following");
  await follow(page, "Entities");
  await shows(rows(page), "O3 orders 126");
  await follow(page, "Views");
  await lists(card(page, "revenue").locator("td"), ["196"]);
  await follow(page, "SQL");
  await enterSql(page, "SELECT max(amount) FROM orders");
  await press(page, "Run");
  await lists(card(page, "Result").locator("td"), ["126"]);
  for (const tab of ["Branches", "Runs", "Cases", "Server", "Overview"]) {
    await follow(page, tab);
    await lists(page.locator("h1"), [tab]);
    assert.equal(await picker.inputValue(), "cheaper");
  }
  await shows(page.locator(".figures"), "Events 4");

  await server.sql("DROP BRANCH cheaper");
  await shows(page.getByRole("alert"), "cheaper");
  await lists(page.locator(".figures"), []);
  await picker.selectOption("main");
  await shows(page.locator(".figures"), "Events 3");
});

test("two lines are compared down to the changed row", async (t) => {
  const server = await serveBranched(t);
  const page = await open(t, server, "branches");
  await follow(card(page, "All branches"), "cheaper");
  await shows(
    page.locator("main"),
    "From main at version 2 to cheaper at version 3. Tables and views that differ: 3.",
  );
  await shows(card(page, "revenue"), "sum of total 210 → 196 -14");
  await shows(rows(card(page, "orders")), "changed O3 140 → 126");
  await fits(page, "branches");

  await server.sql("CREATE BRANCH more");
  await page.getByLabel("From", { exact: true }).selectOption("more");
  await shows(page.locator("main"), "From more at version 2 to cheaper at version 3.");
  await server.post("events?branch=more", order("O4", "11:00:00", { amount: 7 }));
  await shows(page.getByRole("status"), "A side has got new commits since this comparison.");
  await press(page, "Compare again");
  await shows(rows(card(page, "orders")), "row gone O4 7");
  await lists(page.getByRole("status"), []);

  await page.getByLabel("A query, instead of all tables and views").fill("SELECT max(amount) FROM orders");
  await press(page, "Apply");
  await shows(rows(card(page, "the query")), "140 → 126");
});
