// Why a result changed: its rows, its pages and its waterfall.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, enterSql, fits, lists, press, rows, shows, texts, withQuery } from "./support/looking.js";
import { many, order, serve, serveDemo } from "./support/servers.js";

const REVENUE = `SELECT CAST(business_time AS DATE) AS day, count(*) AS payments, sum(amount) AS revenue
FROM history.orders WHERE event_type = 'Paid'
GROUP BY 1`;

test("a change is explained by its late event", async (t) => {
  const page = await open(t, await serveDemo(t), "sql");
  await enterSql(page, REVENUE);
  await page.getByLabel("From").fill("2024-03-15 23:00");
  await press(page, "Explain the change");
  await shows(rows(card(page, "Why it changed")), "pay-4 ORD-1004 +1 +78.80");
  await fits(page, "explain");
});

test("a long explanation has pages, and can be listed to its end", async (t) => {
  const server = await serve(t);
  await server.append(order("first", "10:00:00", { amount: 1 }));
  await server.append(...many(205, (at) => order(`O${at}`, "11:00:00", { amount: at + 1 })));
  const query = "SELECT entity_id, sum(amount) FROM history.orders GROUP BY 1";
  const page = await open(t, server, withQuery("sql", { q: query, from: "1" }));
  const pages = page.getByRole("group", { name: "Changed rows" });
  await shows(pages, /1–10 of 200.*Only 200 of 205 are listed/);
  const first = await texts(page.locator("h3"));
  assert.equal(first.length, 10);
  await press(pages, "Next");
  await shows(pages, "11–20 of 200");
  const second = await texts(page.locator("h3"));
  assert.equal(new Set([...first, ...second]).size, 20);
  await press(pages, "List more");
  await lists(pages, ["11–20 of 205 Previous Next"]);
});

test("a bridge is a waterfall whose parts lead from one total to the other", async (t) => {
  const server = await serve(t);
  const sale = (id, region, amount) => order(id, "10:00:00", { region, amount });
  await server.append(sale("O1", "north", 100));
  await server.append(sale("O2", "south", 60), sale("O3", "south", 40), sale("O4", "west", -50));
  const page = await open(
    t,
    server,
    withQuery("sql", { q: "SELECT sum(amount) AS total FROM history.orders" }),
  );
  await page.getByLabel("From", { exact: true }).fill("1");
  await page.getByLabel("Sum by").fill("region");
  await press(page, "Explain the change");
  const bridge = card(page, "From one total to the other");
  await lists(rows(bridge), ["Version 1 100", "south 2 +100", "west 1 -50", "Version 2 150"]);
  const places = await bridge
    .locator(".bar")
    .evaluateAll((bars) => bars.map(({ style }) => `${style.left} ${style.width}`));
  assert.deepEqual(places, ["0% 50%", "50% 50%", "75% 25%", "0% 75%"]);
  await fits(page, "waterfall");

  await server.append(sale("O5", "east", 5));
  await press(page, "Read the newest");
  await shows(rows(bridge).last(), "Version 3 155");
  await page.getByLabel("From", { exact: true }).fill("2");
  await press(page, "Explain the change");
  await shows(bridge, "The bars of the totals start at 149, and not at 0.");
});
