// The SQL screen: its editor, its results, and queries that take long.

import assert from "node:assert/strict";
import { test } from "node:test";
import { downloadedBy, open, openShared } from "./support/browser.js";
import {
  card,
  draws,
  enterSql,
  eventually,
  fits,
  follow,
  lists,
  press,
  shows,
  texts,
  versionBar,
  withQuery,
} from "./support/looking.js";
import { ENDLESS, order, serve } from "./support/servers.js";

const editor = (page) => page.getByRole("textbox", { name: "SQL" });
const lines = (page) => editor(page).locator(".cm-line");
const cells = (page) => card(page, "Result").locator("td");

async function run(page, query) {
  await enterSql(page, query);
  await editor(page).press("Control+Enter");
}

test("Enter makes a new line, Tab completes, and typed text is kept", async (t) => {
  const server = await serve(t);
  await server.append(order("O1", "10:00:00", { customer: "Bo" }));
  const page = await open(t, server, "sql", { expected: /404/ });
  const offers = page.getByRole("listbox").getByRole("option");
  await enterSql(page, "SELECT custo");
  // The names may still be on their way when the text is typed.
  await eventually(async () => {
    await editor(page).press("Control+Space");
    await offers.filter({ hasText: "customer" }).waitFor({ timeout: 2000 });
  });
  await page.keyboard.press("Enter");
  await page.keyboard.type("FROM ");
  await lists(lines(page), ["SELECT custo", "FROM"]);
  await shows(offers.first(), /^(events|orders)$/);
  await shows(offers, "history.orders");
  assert.ok(!(await texts(offers)).includes("customer"));
  await page.keyboard.type("ord");
  await shows(offers.first(), /^orders$/);
  await eventually(async () => {
    await editor(page).press("Tab");
    assert.deepEqual(await texts(lines(page)), ["SELECT custo", "FROM orders"]);
  });

  await follow(page, "Views");
  await shows(page.locator("h1"), "Views");
  await follow(page, "SQL");
  await lists(lines(page), ["SELECT custo", "FROM orders"]);
  await press(page, "Run");
  await shows(page.getByRole("alert"), "custo");
  await enterSql(page, "SELECT customer FROM orders");
  await page.reload();
  await lists(lines(page), ["SELECT customer FROM orders"]);
  await press(page, "Run");
  await lists(cells(page), ["Bo"]);
});

test("a result says its version, offers a newer one, and can be pinned", async (t) => {
  const server = await serve(t);
  await server.append(order("O1", "10:00:00"));
  const page = await open(t, server, withQuery("sql", { q: "SELECT count(*) FROM orders" }));
  await shows(versionBar(page), "Version 1 newest");
  await server.append(order("O2", "10:00:00"));
  await shows(versionBar(page), "Version 1 the store is now at version 2");
  await lists(cells(page), ["1"]);
  await press(page, "Read the newest");
  await lists(cells(page), ["2"]);

  await follow(page, "Pin this version");
  await shows(versionBar(page), "pinned");
  await server.append(order("O3", "10:00:00"));
  const shared = await openShared(t, server, page);
  await shows(versionBar(shared), "Version 2 pinned The newest is 3.");
  await lists(cells(shared), ["2"]);
});

test("a running query shows its time, and Stop ends it on the server", async (t) => {
  const server = await serve(t);
  const running = "SELECT count(*) FROM system.queries WHERE query LIKE 'SELECT max(n%'";
  const page = await open(t, server, withQuery("sql", { q: ENDLESS }));
  await shows(page.getByRole("timer"), /Running for [\d.]+ sec/);
  await eventually(async () => assert.deepEqual(await server.sql(running), [[1]]));
  await press(page, "Stop");
  await shows(page.getByRole("alert"), "You stopped the query.");
  await eventually(async () => assert.deepEqual(await server.sql(running), [[0]]));
});

test("a server that stops during a long answer is told of, and the page recovers", async (t) => {
  const server = await serve(t);
  const page = await open(t, server, "sql", { expected: /net::ERR/ });
  // The first rows fill more than the server holds back, and the rest never come.
  const query =
    "SELECT repeat('x', 200) FROM generate_series(1, 1000000000000) AS numbers (n) WHERE sqrt(n) < 250";
  const begun = page.waitForResponse((response) => response.headers()["transfer-encoding"] === "chunked");
  await run(page, query);
  await begun;
  await server.stop();
  await shows(card(page, "Result"), "The connection broke before the answer was complete.");
  await shows(page.getByRole("alert"), "Check that reprise serve is running.");
  assert.equal(await cells(page).count(), 0);
  await fits(page, "lost");

  await server.restart();
  await lists(page.locator(".warnings .problem"), []);
  await run(page, "SELECT 6 * 7");
  await lists(cells(page), ["42"]);
});

test("a download keeps digits, and the page says what it does to formulas", async (t) => {
  const server = await serve(t);
  const page = await open(t, server, "sql");
  await run(page, "SELECT '=1+1' AS formula, 9007199254740993 AS id, 1.50 AS price, -2 AS debt");
  await lists(cells(page), ["=1+1", "9007199254740993", "1.50", "-2"]);
  await shows(card(page, "Result"), "Cells that start like a formula: 1. The download puts an apostrophe");
  const file = await downloadedBy(page.getByRole("button", { name: "Download CSV" }), "result.csv");
  assert.equal(file, "\ufeffformula,id,price,debt\r\n'=1+1,9007199254740993,1.50,-2\r\n");
  await run(page, "SELECT 'plain'");
  await lists(cells(page), ["plain"]);
  await lists(page.locator(".note"), []);
});

test("charts are readable for small numbers and long names", async (t) => {
  const server = await serve(t);
  const small =
    "SELECT * FROM (VALUES (DATE '2024-03-15', 0.0001), (DATE '2024-03-18', 0.0004)) AS rates (day, rate)";
  const page = await open(t, server, withQuery("sql", { q: small }));
  await press(page, "Chart");
  await draws(card(page, "Result"), /\|0\.0001\|0\.0002\|0\.0003\|0\.0004/);
  await fits(page, "small-numbers");

  const names = ["north", "<img src=x>"].map((end) => `Amalgamated Wholesale Distribution, ${end}`);
  await run(
    page,
    `SELECT * FROM (VALUES ('${names[0]}', 30), ('${names[1]}', -10)) AS sums (customer, total)`,
  );
  await lists(page.locator(".bars .name"), names);
  await fits(page, "long-names");
  const [gain, loss] = await page.locator(".bar").evaluateAll((bars) => bars.map((bar) => bar.style.width));
  assert.deepEqual([gain, loss], ["75%", "25%"]);
});

test("a statement that writes runs only when Run is pressed, and only once", async (t) => {
  const server = await serve(t);
  await server.append(order("O1", "10:00:00"));
  await server.sql("CREATE BRANCH other");
  const page = await open(t, server, withQuery("sql", { q: "SELECT 1; CREATE TAG linked" }));
  await shows(page.locator("main"), "waits until you press Run");
  assert.deepEqual(await server.sql("SELECT name FROM system.tags"), []);
  await press(page, "Run");
  await shows(card(page, "Result"), "linked");
  await page.getByLabel("Branch").selectOption("other");
  await shows(page.locator("main"), "waits until you press Run");
  assert.deepEqual(await server.sql("SET BRANCH other; SELECT name FROM system.tags"), []);
});
