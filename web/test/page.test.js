import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { card, fits, open, post, serve, shows, target } from "./support.js";

const SERVE = ["serve", "--listen", "0"];
const REVENUE =
  "SELECT CAST(business_time AS DATE) AS day, count(*) AS payments, sum(amount) AS revenue\nFROM history.orders WHERE event_type = 'Paid'\nGROUP BY 1";
const demo = await serve(["demo", "--serve", "0"]);

const inSql = (query) => `sql?${new URLSearchParams({ q: query })}`;
const event = (entity_id, business_time, payload) => ({
  entity_type: "orders",
  entity_id,
  business_time,
  payload,
});

test("the overview leads to an entity, whose sliders move on both clocks", async (t) => {
  const page = await open(t, demo, "");
  await shows(card(page, "Sources and lateness"), "24");
  await card(page, "Events over time").locator("canvas").waitFor();
  await fits(page, "overview");
  await card(page, "Storage").getByRole("link", { name: "orders" }).click();
  await page.getByRole("link", { name: "ORD-1001" }).waitFor();
  await fits(page, "entities");
  await page.getByLabel("Entity id").fill("1004");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "ORD-1001" }).waitFor({ state: "detached" });
  await page.getByRole("link", { name: "ORD-1004" }).press("Enter");

  const changed = card(page, "State").locator(".marked");
  await shows(changed, /status.*SHIPPED.*PAID/);
  await page.getByLabel("Happened by").press("ArrowLeft");
  await shows(changed, /status.*PAID.*NEW/);
  await shows(card(page, "Timeline").locator("tr"), /17.3 hr late.*pay-4/);
  await fits(page, "entity");
  await page.getByLabel("Known by").press("Home");
  await shows(card(page, "State"), /status\s*NEW/);
  const shared = await open(t, demo, page.url().split("#/")[1]);
  await shows(card(shared, "State"), /status\s*NEW/);
  await card(shared, "Timeline").locator("tbody tr").waitFor();
});

test("SQL completes, charts, downloads and explains", async (t) => {
  const page = await open(t, demo, "sql", { expected: /404/ });
  const editor = page.getByRole("textbox", { name: "SQL" });
  await page.waitForLoadState("networkidle");
  await editor.fill("");
  await editor.pressSequentially("SELECT custo");
  await shows(page.getByRole("listbox"), "customer");
  await page.getByRole("button", { name: "Run", exact: true }).click();
  await shows(page.getByRole("alert"), "custo");

  await editor.fill("SELECT '=1+1' AS formula, 9007199254740993 AS id, 1.50 AS price");
  await editor.press("Control+Enter");
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  assert.match(readFileSync(await (await download).path(), "utf8"), /\r\n'=1\+1,9007199254740993,1\.50\r\n$/);

  await editor.fill("SELECT customer, sum(amount) AS total FROM orders GROUP BY 1 ORDER BY 2 DESC");
  await editor.press("Control+Enter");
  await shows(card(page, "Result"), "Dara");
  await page.getByRole("button", { name: "Chart" }).click();
  await card(page, "Result").locator("canvas").waitFor();
  await fits(page, "sql");

  await editor.fill(REVENUE);
  await page.getByLabel("From").fill("2024-03-15 23:00");
  await page.getByRole("button", { name: "Explain the change" }).click();
  await shows(card(page, "Why it changed").locator("tbody tr"), /pay-4.*ORD-1004.*\+1\+78\.80/);
  await fits(page, "explain");
});

test("a link does not run a statement that writes", async (t) => {
  const page = await open(t, demo, inSql("SELECT 1; CREATE TAG linked"));
  await shows(page.locator("main"), "waits until you press Run");
  assert.doesNotMatch((await demo.run("sql", "SELECT * FROM system.tags")).stdout, /linked/);
  await page.getByRole("button", { name: "Run", exact: true }).click();
  await shows(card(page, "Result"), "linked");
});

test("a view follows new events, and lists the late ones", async (t) => {
  const page = await open(t, demo, "views");
  await shows(card(page, "Late events"), "pay-4");
  await shows(card(page, "All views"), "2024-03-16 07:08:00");
  await fits(page, "views");
  await post(`${demo.url}/v1/events`, {
    ...event("ORD-2000", "2024-03-16T09:00:00Z", { amount: 123.45 }),
    event_type: "Paid",
  });
  await shows(card(page, "revenue"), "123.45");
  await shows(card(page, "All views"), "2024-03-16 08:00:00");
});

test("a run is stepped, resumed and compared with another", async (t) => {
  const before = await target(({ entity_id }) => ({ order: entity_id, charges: entity_id === "O2" ? 2 : 1 }));
  const after = await target(({ entity_id }) => ({ order: entity_id, charges: 1 }));
  const server = await serve([...SERVE, "--allow-target", after]);
  await post(
    `${server.url}/v1/events`,
    ["O1", "O2", "O3"].map((id, at) => event(id, `2024-03-15T1${at}:00:00Z`, {})),
  );
  await server.run("replay", "--to", before, "--name", "bug");
  await post(`${server.url}/v1/runs`, { to: after, name: "fixed", paused: true, speed: "1x" });
  const page = await open(t, server, "runs");
  const [row, press] = [
    card(page, "All runs").locator(".marked"),
    (name) => page.getByRole("button", { name }).click(),
  ];
  await shows(row, /paused\s*0 \/ 3/);
  await press("Resume");
  await shows(row, /running\s*1 \/ 3/);
  await press("Pause");
  await shows(row, /paused\s*1 \/ 3/);
  await press("Step");
  await shows(row, /paused\s*2 \/ 3/);
  await fits(page, "runs");
  await press("Step");
  await shows(row, /3 \/ 3/);
  await page.getByLabel("Compare with…").selectOption("bug");
  await shows(card(page, "Differences").locator("tr"), /O2.*\$\.charges21/);
  await fits(page, "diff");
  await page.getByLabel("Fields to ignore").fill("charges");
  await press("Apply");
  await shows(card(page, "Differences"), "0 of 3");
});

test("markup in an id, a field and a payload shows as text", async (t) => {
  const [server, markup] = [await serve(SERVE), `<img src=x onerror="console.error('run')">/?#&'`];
  await post(`${server.url}/v1/events`, {
    ...event(markup, "2024-03-15T10:00:00Z", { [markup]: markup }),
    entity_type: markup,
    source_system: markup,
  });
  const page = await open(t, server, "entities");
  await page.getByRole("link", { name: markup }).click();
  await shows(card(page, "State").locator("strong"), markup);
  await shows(card(page, "Timeline").locator("code"), "<img src=x");
  await fits(page, "markup");
  assert.equal(await page.locator("img").count(), 0);
  await page.goto(`${server.url}/#/${inSql("SELECT entity_id, count(*) FROM events GROUP BY 1")}&chart=1`);
  await page.locator(".u-over").hover();
  await shows(page.locator(".u-legend"), markup);
  assert.equal(await page.locator("img").count(), 0);
});

test("an entity with 100,000 events makes a small page that follows its sliders", async (t) => {
  const server = await serve(SERVE);
  const start = 1_710_460_800;
  const rows = Array.from(
    { length: 100_000 },
    (_, at) => `big,${start + at - (at % 9000 === 50 ? 20_000.5 : 0)},${start + at},${at}`,
  );
  writeFileSync(`${server.store}/big.csv`, `id,at,got,step\n${rows.join("\n")}`);
  await server.run(
    "import",
    `${server.store}/big.csv`,
    ..."--entity-type meters --entity-id id --time at --record-time got".split(" "),
  );
  const page = await open(t, server, "entity?type=meters&id=big");
  await shows(card(page, "State").locator("strong"), "99999");
  await shows(page.locator("main"), "Events: 100,000, late: 12");
  for (let step = 0; step < 5; step++) await page.getByLabel("Known by").press("ArrowLeft");
  await shows(card(page, "State").locator("strong"), "99994");
  await card(page, "Timeline").getByRole("button", { name: "Next" }).click();
  await shows(card(page, "Timeline"), '{"step":99944}');
  assert.ok((await page.locator("*").count()) < 1000);
  await fits(page, "large");
});

test("a token is asked for, an empty store says what to do, and so does a server that is gone", async (t) => {
  const server = await serve(SERVE, { REPRISE_TOKEN: "dummy" });
  const page = await open(t, server, "views", { expected: /401|ERR_CONNECTION/ });
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("alert"), "does not know this token");
  await fits(page, "sign-in");
  await page.getByLabel("Token").fill("dummy");
  await page.keyboard.press("Enter");
  for (const [tab, words] of Object.entries({
    Views: "no views yet",
    Runs: "Nothing has been replayed",
    Entities: "no events yet",
    Overview: "no events yet",
  })) {
    await page.getByRole("link", { name: tab }).click();
    await shows(page.locator(".empty"), words);
  }
  await fits(page, "empty");
  await server.stop();
  await shows(page.getByRole("alert"), "cannot be reached");
});

test("the page follows the browser's language and colours, and remembers another choice", async (t) => {
  const page = await open(t, demo, "entity?type=orders&id=ORD-1004", {
    locale: "zh-CN",
    colorScheme: "dark",
  });
  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).colorScheme);
  await shows(card(page, "状态"), "已变化");
  assert.equal(await background(), "dark");
  await fits(page, "chinese-dark");
  await page.getByRole("button", { name: "浅色" }).click();
  await page.getByRole("button", { name: "English" }).click();
  await page.reload();
  await shows(card(page, "State"), "changed");
  assert.equal(await background(), "light");
});
