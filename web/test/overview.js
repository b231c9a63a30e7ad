// The overview, and the late events that it leads to.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, draws, eventually, fits, follow, press, rows, shows, versionBar } from "./support/looking.js";
import { many, order, serve } from "./support/servers.js";

test("all parts of the overview agree while events arrive", async (t) => {
  const server = await serve(t);
  await server.append(order("O0", "10:00:00", {}, { source_system: "till" }));
  const page = await open(t, server, "");
  await shows(versionBar(page), "Version 1 following");
  // Each state of the page is checked as it appears, and not only the last.
  await page.evaluate(() => {
    window.seen = [];
    const note = () => {
      const sources = document.querySelectorAll(
        '[aria-label="Sources and lateness"] td[data-title="Events"]',
      );
      window.seen.push([
        Number(/\d+/.exec(document.querySelector(".version strong").textContent)),
        Number(document.querySelector(".figures dd").textContent),
        Number(/Events drawn: (\d+)/.exec(document.body.textContent)[1]),
        [...sources].reduce((sum, cell) => sum + Number(cell.textContent), 0),
      ]);
    };
    new MutationObserver(note).observe(document.body, {
      subtree: true,
      childList: true,
      characterData: true,
    });
  });
  let events = 1;
  await eventually(async () => {
    events += 1;
    await server.append(order(`O${events}`, "10:00:01", {}, { source_system: `shop ${events % 2}` }));
    assert.ok(await page.evaluate(() => new Set(window.seen.map(([version]) => version)).size > 2));
  });
  await shows(versionBar(page), `Version ${events} following`);
  for (const [version, ...counts] of await page.evaluate(() => window.seen)) {
    assert.deepEqual(counts, [version, version, version]);
  }
  await shows(rows(card(page, "Sources and lateness")), /^till 1 /);
});

test("the overview names each source and file, and leads to its late events", async (t) => {
  const server = await serve(t);
  const lines = many(520, (at) => `O${at},${1_710_460_800 + at},${1_710_460_800 + 2 * at + 100}`);
  const file = server.write("march.csv", `id,at,got\nfirst,1710460800,1710460800\n${lines.join("\n")}`);
  await server.run(
    "import",
    file,
    ..."--entity-type orders --entity-id id --time at --record-time got".split(" "),
  );
  await server.append(order("O1", "11:00:00", {}, { source_system: "it's a till", event_id: "from-till" }));
  const page = await open(t, server, "");
  const sources = card(page, "Sources and lateness");
  await shows(rows(sources), /march\.csv file 521 520 /);
  await shows(sources, /≈ p50 ≈ p99.*The percentiles are approximate/);
  await fits(page, "overview");

  await follow(sources, "520");
  const late = card(page, "Late events");
  await shows(late, "1–50 of 520");
  await shows(rows(late).first(), /O519 .* 10\.3 min/);
  await press(late, "Next");
  await shows(rows(late).first(), "O469");
  await page.getByLabel("Late by").selectOption("3600");
  await shows(late, "Events: 0");

  await page.locator("h1").getByRole("link").click();
  await follow(sources, "1");
  await shows(rows(late), "from-till");
  assert.equal(await rows(late).count(), 1);
  await fits(page, "late");
});

test("one event in the year 1 does not flatten the chart", async (t) => {
  const server = await serve(t);
  const usual = many(10, (at) => order(`O${at}`, `1${at}:00:00`));
  await server.append(...usual, order("old", "0001-01-01T00:00:00Z"));
  const page = await open(t, server, "");
  const chart = card(page, "Events over time");
  await shows(chart, /Events drawn: 10.*are not drawn: 1\./);
  await draws(chart, /\|14:00\|/);
  await fits(page, "outlier");
  await follow(chart, "Draw them too");
  await shows(chart, "Events drawn: 11");
  await draws(chart, /\|1000\|/);
});
