// Materialized views, their late events and their failures.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, fits, follow, lists, press, shows, versionBar } from "./support/looking.js";
import { many, order, serve, serveDemo } from "./support/servers.js";

test("a view follows new events, unless it is pinned", async (t) => {
  const demo = await serveDemo(t);
  const page = await open(t, demo, "views");
  await shows(card(page, "Late events"), "pay-4");
  await shows(card(page, "All views"), "2024-03-16 07:08:00");
  await fits(page, "views");
  await demo.append(order("ORD-2000", "2024-03-16T09:00:00Z", { amount: 123.45 }, { event_type: "Paid" }));
  await shows(card(page, "revenue"), /live.*123\.45/);
  await shows(card(page, "All views"), "2024-03-16 08:00:00");

  await page.goto(`${demo.url}/#/views?version=3`);
  await shows(versionBar(page), "Version 3 pinned");
  await shows(card(page, "All views at version 4"), "revenue");
  await lists(card(page, "revenue").locator(".badge"), ["pinned"]);
  assert.doesNotMatch(await card(page, "revenue").innerText(), /123\.45/);
});

test("a view's badge tells of a failure, of skipped rows and of a lost server", async (t) => {
  const server = await serve(t);
  await server.append(order("O1", "10:00:00", { parts: 4 }));
  const query = "SELECT entity_id, 100 / parts AS share FROM history.orders";
  await server.sql(`CREATE MATERIALIZED VIEW shares AS ${query}`);
  await server.sql(`CREATE MATERIALIZED VIEW tolerant WITH (on_error = 'skip') AS ${query}`);
  const page = await open(t, server, "views", { expected: /400|net::ERR/ });
  const badge = card(page, "shares").locator(".badge");
  await lists(badge, ["live"]);
  await server.append(order("O2", "10:00:00", { parts: 0 }, { event_id: "zero" }));
  await lists(badge, ["failed"]);
  await shows(card(page, "shares").getByRole("alert"), "zero");
  await lists(card(page, "All views").locator(".badge"), ["failed", "rows skipped: 1"]);
  await lists(page.locator(".badge.good"), []);
  await fits(page, "failed-view");
  await follow(page, "tolerant");
  await lists(card(page, "tolerant").locator(".badge"), ["rows skipped: 1"]);

  await follow(page, "shares");
  await server.run("void", "orders", "zero");
  await lists(badge, ["live"]);
  await server.stop();
  await lists(badge, ["not connected"]);
});

test("a view's rows and its late events have their true counts, and pages", async (t) => {
  const server = await serve(t);
  const minute = (at) => new Date(Date.UTC(2024, 2, 15, 10, at)).toISOString();
  await server.append(...many(600, (at) => order(`O${at}`, minute(at))));
  await server.sql(`CREATE MATERIALIZED VIEW minutes WITH (watermark_delay = '1s') AS
    SELECT window_start, count(*) AS events FROM TUMBLE(history.orders, business_time, INTERVAL '1' MINUTE)
    GROUP BY window_start`);
  await server.append(...many(510, (at) => order(`L${at}`, minute(0), {}, { event_id: `late-${at}` })));
  const page = await open(t, server, "views?late_page=9");
  const late = card(page, "Late events");
  await shows(late, "451–500 of 510");
  await press(late, "Next");
  await shows(late, /late-0 .*501–510 of 510/);
  const [[total]] = await server.sql("SELECT count(*) FROM minutes");
  await shows(card(page, "minutes"), `The chart shows the first 500 of ${total} rows.`);
  await press(card(page, "minutes"), "Next");
  await shows(card(page, "minutes"), `51–100 of ${total}`);
});
