// Finding things on a page, and waiting for them. No test waits for a fixed time to see something.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

const { REPRISE_BROWSER = "chromium", REPRISE_SCREENSHOTS, REPRISE_TIMEOUT_MS } = process.env;

/** The longest wait for anything. It is long, because the machine may be busy with other work. */
export const TIMEOUT_MS = Number(REPRISE_TIMEOUT_MS ?? 120_000);

/** Repeats a check until it passes, and fails with its last error. */
export async function eventually(check) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

export function card(page, title) {
  return page.getByRole("region", { name: title, exact: true });
}

export function rows(place) {
  return place.locator("tbody tr");
}

export function versionBar(page) {
  return page.getByRole("group", { name: "Version" });
}

export function press(place, name) {
  return place.getByRole("button", { name, exact: true }).click();
}

export function follow(place, name) {
  return place.getByRole("link", { name, exact: true }).click();
}

/** Replaces the text of the SQL editor. In Firefox, Playwright's `fill` can leave a line of the old text. */
export async function enterSql(page, text) {
  await page.getByRole("textbox", { name: "SQL" }).press("Control+a");
  await page.keyboard.press("Delete");
  await lists(page.locator(".cm-line"), [""]);
  await page.keyboard.insertText(text);
  await shows(page.locator(".cm-line").last(), text.split("\n").at(-1).trim());
}

export function withQuery(screen, parameters) {
  return `${screen}?${new URLSearchParams(parameters)}`;
}

/** Gives the text of each element as it is laid out, with single spaces between its parts. */
export async function texts(place) {
  return (await place.allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
}

/** Waits until one of the elements has a text, or matches a pattern. */
export function shows(place, wanted) {
  const has = (text) => (typeof wanted === "string" ? text.includes(wanted) : wanted.test(text));
  return eventually(async () => {
    const found = await texts(place);
    assert.ok(
      found.some(has),
      `${place} should show ${wanted}, and shows ${JSON.stringify(found).slice(0, 1500)}`,
    );
  });
}

/** Waits until the elements have exactly these texts. */
export function lists(place, wanted) {
  return eventually(async () => assert.deepEqual(await texts(place), wanted));
}

/** Waits until a chart's axes have a label that matches a pattern. */
export function draws(place, pattern) {
  return eventually(async () =>
    assert.match(await place.locator("canvas").getAttribute("data-drawn"), pattern),
  );
}

export async function resize(page, width) {
  await page.setViewportSize({ width, height: 800 });
  const isLaidOut = (width) =>
    innerWidth === width &&
    [...document.querySelectorAll(".chart")].every(
      (chart) => chart.firstChild?.offsetWidth === chart.clientWidth,
    );
  await eventually(async () => assert.ok(await page.evaluate(isLaidOut, width)));
}

/** Requires a screen to fit a phone as it does a desk. REPRISE_SCREENSHOTS names a folder for pictures. */
export async function fits(page, name) {
  await lists(page.locator("[aria-busy=true]"), []);
  for (const width of [390, 1280]) {
    await resize(page, width);
    const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
    assert.ok(overflow <= 0, `${name} is ${overflow} pixels too wide for ${width}`);
    if (!REPRISE_SCREENSHOTS) continue;
    const path = `${REPRISE_SCREENSHOTS}/${name}-${REPRISE_BROWSER}-${width}.png`;
    await page.screenshot({ path, fullPage: true, animations: "disabled" });
  }
}
