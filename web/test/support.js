// A real server on a store of its own, and Chromium to look at it.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const { REPRISE, CHROMIUM, REPRISE_SCREENSHOTS } = process.env;
const browser = await chromium.launch({
  executablePath: CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
const endings = [() => browser.close()];
after(() => Promise.all(endings.map((end) => end())));

/** Starts a command that serves, such as `serve --listen 0`. */
export async function serve(command, environment = {}) {
  const store = mkdtempSync(`${tmpdir()}/reprise-`);
  const env = { ...process.env, REPRISE_TOKEN: "", ...environment };
  const server = spawn(REPRISE, [...command, "--store", store], { env, stdio: ["ignore", "pipe", "ignore"] });
  const exit = once(server, "exit");
  const stop = () => (server.kill("SIGKILL"), exit);
  endings.push(() => stop().then(() => rmSync(store, { recursive: true })));
  const run = (...words) => promisify(execFile)(REPRISE, [...words, "--store", store]);
  for await (const line of createInterface(server.stdout)) {
    if (line.startsWith("Listening on ")) return { url: line.split(" ").at(-1), store, run, stop };
  }
  throw new Error("the server did not start");
}

export async function post(url, body) {
  const response = await fetch(url, { method: "POST", body: JSON.stringify(body) });
  assert.ok(response.ok, await response.text());
}

/** A service for replays. It answers with what `answer` makes of each event. */
export async function target(answer) {
  const service = createServer(async (request, response) => {
    const event = JSON.parse(Buffer.concat(await request.toArray()));
    response.setHeader("Content-Type", "application/json").end(JSON.stringify(answer(event)));
  });
  await once(service.listen(0, "127.0.0.1"), "listening");
  endings.push(() => service.close().closeAllConnections());
  return `http://127.0.0.1:${service.address().port}/`;
}

/** The test fails on an error in the console that is not `expected`, and on a request to another site. */
export async function open(test, server, place, { expected = /^$/, ...options } = {}) {
  const context = await browser.newContext({
    viewport: { width: 1280, height: 800 },
    locale: "en-US",
    ...options,
  });
  const [page, faults] = [await context.newPage(), []];
  page.setDefaultTimeout(60_000);
  page.on("console", (it) => it.type() === "error" && !expected.test(it.text()) && faults.push(it.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (it) => it.url().includes(server.url) || faults.push(it.url()));
  test.after(() => context.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(`${server.url}/#/${place}`);
  return page;
}

export function card(page, title) {
  return page.getByRole("region", { name: title, exact: true });
}

export function shows(place, text) {
  return place.filter({ hasText: text }).first().waitFor();
}

/** Requires a screen to fit a phone as it does a desk. REPRISE_SCREENSHOTS names a folder for pictures. */
export async function fits(page, name) {
  await page.waitForFunction(() => !document.querySelector("[aria-busy=true]"));
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 800 });
    await page.waitForFunction(() =>
      [...document.querySelectorAll(".chart")].every((it) => it.firstChild?.offsetWidth === it.clientWidth),
    );
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, name);
    if (REPRISE_SCREENSHOTS)
      await page.screenshot({
        path: `${REPRISE_SCREENSHOTS}/${name}-${width}.png`,
        fullPage: true,
        animations: "disabled",
      });
  }
}
