// Finding an entity, and looking at it on both clocks.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open, openShared } from "./support/browser.js";
import {
  card,
  draws,
  fits,
  follow,
  lists,
  press,
  resize,
  rows,
  shows,
  versionBar,
} from "./support/looking.js";
import { many, order, serve, serveDemo } from "./support/servers.js";

const value = (page) => card(page, "State").locator("strong");
const typed = (page, clock) => page.getByLabel(`${clock}, typed`);
const slider = (page, clock) => page.getByRole("slider", { name: clock });

test("the overview leads to an entity, whose sliders move on both clocks", async (t) => {
  const demo = await serveDemo(t);
  const page = await open(t, demo, "");
  await shows(rows(card(page, "Storage now")), "orders 24");
  await fits(page, "demo");
  await follow(card(page, "Storage now"), "orders");
  await shows(rows(page), /ORD-1001 orders Shipped SHIPPED Bo 57.45/);
  await fits(page, "entities");
  await page.getByLabel("Entity id").fill("1004");
  await page.keyboard.press("Enter");
  await shows(page.locator("main"), "Entities: 1");
  await follow(page, "ORD-1004");

  const changed = card(page, "State").locator(".marked");
  await shows(changed, /status.*SHIPPED PAID/);
  await slider(page, "Happened by").press("ArrowLeft");
  await shows(changed, /status.*PAID NEW/);
  await shows(rows(card(page, "Timeline")), /17.3 hr late.*pay-4/);
  await fits(page, "entity");
  await slider(page, "Known by").press("Home");
  await shows(card(page, "State"), "status NEW");
  const shared = await openShared(t, demo, page);
  await shows(card(shared, "State"), "status NEW");
});

test("a state stands under its own time after an append, and a pinned link keeps it", async (t) => {
  const server = await serve(t);
  await server.append(
    order("O1", "10:00:00", { status: "NEW" }),
    order("O1", "11:00:00", { status: "PAID" }),
  );
  const page = await open(t, server, "entity?type=orders&id=O1");
  await lists(value(page), ["PAID"]);
  await server.append(order("O1", "12:00:00", { status: "SHIPPED" }));
  await shows(versionBar(page), "Version 2 following");
  await slider(page, "Happened by").press("ArrowLeft");
  await shows(card(page, "State"), /At 2024-03-15 11:00:00 UTC.*changed PAID NEW/);
  await slider(page, "Happened by").press("End");
  await shows(card(page, "State"), /At 2024-03-15 12:00:00 UTC.*changed SHIPPED PAID/);
  assert.equal(await typed(page, "Happened by").inputValue(), "2024-03-15 12:00:00 UTC");

  await follow(page, "Pin this version");
  await shows(versionBar(page), "pinned");
  await server.append(order("O1", "13:00:00", { status: "RETURNED" }));
  const shared = await openShared(t, server, page);
  await shows(versionBar(shared), "Version 2 pinned The newest is 3.");
  await lists(value(shared), ["SHIPPED"]);
  // A record time after the pinned version must not let the later commit in.
  await typed(shared, "Known by").fill("2999-01-01");
  await typed(shared, "Known by").press("Enter");
  await shows(card(shared, "State"), /as known at 2999-01-01.*changed SHIPPED PAID/);
  await follow(shared, "Unpin");
  await lists(value(shared), ["RETURNED"]);
});

test("events within one second have their fractions, and a time can be typed", async (t) => {
  const server = await serve(t);
  await server.sql("ALTER STORE SET (timezone = 'Europe/Berlin')");
  const times = ["10:00:00.120", "10:00:00.120007", "10:00:00.900"];
  await server.append(...times.map((time, step) => order("O1", time, { step })));
  const page = await open(t, server, "entity?type=orders&id=O1", { expected: /400/ });
  const happened = card(page, "Timeline").locator("td:first-child");
  const written = ["11:00:00.900", "11:00:00.120007", "11:00:00.120"].map(
    (time) => `2024-03-15 ${time}+01:00`,
  );
  await lists(happened, written);
  await draws(page, /11:00:00\.\d00/);
  await slider(page, "Happened by").press("Home");
  await lists(value(page), ["0"]);

  await typed(page, "Happened by").fill("2024-03-15 11:00:00.5");
  await page.keyboard.press("Enter");
  await lists(value(page), ["1"]);
  await lists(happened, written.slice(1));
  await typed(page, "Happened by").fill("teatime");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("alert"), "teatime");
  await lists(value(page), ["1"]);
});

test("the search counts and pages, goes across types, and finds what is deleted", async (t) => {
  const server = await serve(t);
  await server.append(...many(230, (at) => order(`O${at}`, "10:00:00", { n: at })));
  await server.append(order("O229-refund", "10:00:00", {}, { entity_type: "refunds" }));
  await server.sql("ALTER ENTITY orders SET (delete_on = 'Purged')");
  await server.append(order("O229", "11:00:00", {}, { event_type: "Purged" }));
  const page = await open(t, server, "entities?page=3");
  await shows(page.locator(".pager"), "151–200 of 231");
  await press(page, "Next");
  await shows(page.locator(".pager"), "201–231 of 231");
  await shows(rows(page).last(), /^O0 orders/);
  await server.append(order("new", "10:00:00"));
  await shows(page.locator(".pager"), "201–232 of 232");

  await page.getByLabel("Entity id").fill("o229");
  await page.keyboard.press("Enter");
  await lists(page.locator("td:first-child"), ["O229 deleted or void", "O229-refund"]);
  await follow(page, "O229");
  await shows(card(page, "State"), "no fields at this point");
  await slider(page, "Happened by").press("Home");
  await lists(value(page), ["229"]);
});

test("any id opens, and markup in it shows as text", async (t) => {
  const server = await serve(t);
  const markup = `<img src=x onerror="console.error('run')">/?#&'`;
  const dots = { entity_type: "..", source_system: markup };
  await server.append(order("..", "10:00:00", { name: "dots" }, dots));
  await server.append(
    order(markup, "10:00:00", { [markup]: markup }, { entity_type: markup, source_system: markup }),
  );
  const page = await open(t, server, "entities");
  await follow(page, "..");
  await lists(value(page), ["dots"]);
  await follow(page, "Entities");
  await follow(page, markup);
  await lists(value(page), [markup]);
  await shows(card(page, "Timeline").locator("code"), "<img src=x");
  await fits(page, "markup");
  assert.equal(await page.locator("img").count(), 0);
});

test("the timeline has the entity's own order, marks what does not count, and suits a phone", async (t) => {
  const server = await serve(t);
  const step = (shard_sequence, time, status, event_id) =>
    order("O1", time, { status, note: "a long remark ".repeat(5) }, { shard_sequence, event_id });
  await server.append(
    step(1, "12:00:00", "NEW", "placed"),
    step(2, "11:00:00", "SHIPPED", "hasty"),
    step(3, "10:00:00", "PAID", "paid"),
    step(4, "13:00:00", "SHIPPED", "mistaken"),
  );
  const page = await open(t, server, "entity?type=orders&id=O1");
  const events = card(page, "Timeline").locator('td[data-title="Event"]');
  await lists(events, ["mistaken", "placed", "hasty", "paid"]);
  await server.sql(`ALTER ENTITY orders SET (order_by = 'shard_sequence', state_field = 'status',
    transitions = '-> NEW -> PAID -> SHIPPED')`);
  await server.run("void", "orders", "mistaken");
  await server.run("correct", "orders", "--where", "event_id = 'paid'", "--set", "note = 'short'", "--yes");
  await lists(events, [
    "mistaken voided",
    "paid correction",
    "paid replaced",
    "hasty rejected: NEW → SHIPPED",
    "placed",
  ]);
  await lists(value(page), ["PAID", "short"]);
  await fits(page, "timeline");

  await resize(page, 390);
  const hidden = await card(page, "Timeline")
    .locator(".scrolls")
    .evaluate((table) => table.scrollWidth - table.clientWidth);
  assert.equal(hidden, 0);
  // The first event in this order happened at noon, so none counts before then.
  await typed(page, "Happened by").fill("2024-03-15 11:30");
  await page.keyboard.press("Enter");
  await lists(events, []);
  await shows(card(page, "State"), "no fields at this point");
});

test("an entity with 100,000 events makes a small page that follows its sliders", async (t) => {
  const server = await serve(t);
  const start = 1_710_460_800;
  const lines = many(
    100_000,
    (at) => `big,${start + at - (at % 9000 === 50 ? 20_000.5 : 0)},${start + at},${at}`,
  );
  const file = server.write("big.csv", `id,at,got,step\n${lines.join("\n")}`);
  await server.run(
    "import",
    file,
    ..."--entity-type meters --entity-id id --time at --record-time got".split(" "),
  );
  const page = await open(t, server, "entity?type=meters&id=big");
  await lists(value(page), ["99999"]);
  await shows(page.locator("main"), "Events: 100,000, late: 12");
  for (let step = 0; step < 5; step++) await slider(page, "Known by").press("ArrowLeft");
  await lists(value(page), ["99994"]);
  await press(card(page, "Timeline"), "Next");
  await shows(rows(card(page, "Timeline")).first(), '{"step":99944}');
  assert.ok((await page.locator("*").count()) < 1500);
});
