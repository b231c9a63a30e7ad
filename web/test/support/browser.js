// The browser that the tests look through. REPRISE_BROWSER chooses `chromium` or `firefox`. Both are
// the system's own builds, and Playwright drives that Firefox by WebDriver BiDi.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { after } from "node:test";
import { chromium, firefox } from "playwright-core";
import { atEnd } from "./endings.js";
import { eventually, TIMEOUT_MS } from "./looking.js";

const { REPRISE_BROWSER = "chromium", CHROMIUM, FIREFOX } = process.env;
const downloads = mkdtempSync(`${tmpdir()}/reprise-downloads-`);

function onPath(program) {
  return execFileSync("which", [program], { encoding: "utf8" }).trim();
}

function launchChromium() {
  return chromium.launch({
    executablePath: CHROMIUM || onPath("chromium"),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
}

function launchFirefox() {
  return firefox.launch({
    channel: "moz-firefox",
    downloadsPath: downloads,
    executablePath: FIREFOX || onPath("firefox-esr"),
    firefoxUserPrefs: {
      "app.normandy.enabled": false,
      "app.update.auto": false,
      "datareporting.healthreport.uploadEnabled": false,
      "datareporting.policy.dataSubmissionEnabled": false,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
      "network.dns.disabled": true,
      "network.proxy.type": 0,
      "toolkit.telemetry.enabled": false,
      "browser.download.alwaysOpenPanel": false,
      // Firefox cannot be told its colours page by page, so it prefers dark ones throughout.
      "layout.css.prefers-color-scheme.content-override": 0,
    },
  });
}

const launchers = { chromium: launchChromium, firefox: launchFirefox };
assert.ok(REPRISE_BROWSER in launchers, "REPRISE_BROWSER is chromium or firefox");
const browser = await launchers[REPRISE_BROWSER]();
after(async () => {
  await browser.close();
  rmSync(downloads, { recursive: true });
});

/** Remembers the text that is drawn on canvases, where the charts have their axes. */
function noteDrawnText() {
  const { fillText } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
    this.canvas.dataset.drawn = `${this.canvas.dataset.drawn ?? ""}|${text}`;
    fillText.call(this, text, ...place);
  };
}

/**
 * Opens a screen as a new user. The test fails on an error in the console that is not `expected`, and
 * on a request to another site.
 */
export async function open(test, server, place, { expected = /^$/, ...options } = {}) {
  const context = await browser.newContext({
    viewport: { width: 1280, height: 800 },
    locale: "en-US",
    ...options,
  });
  await context.addInitScript(noteDrawnText);
  const page = await context.newPage();
  const faults = [];
  page.setDefaultTimeout(TIMEOUT_MS);
  page.on("console", (message) => {
    if (message.type() === "error" && !expected.test(message.text())) faults.push(message.text());
  });
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => {
    const url = request.url();
    if (!url.includes(server.url) && !url.startsWith("data:")) faults.push(url);
  });
  atEnd(test, async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${server.url}/#/${place}`);
  return page;
}

/** Opens the link that a page shows, as someone else who was sent it. */
export async function openShared(test, server, page) {
  const hash = await page.evaluate(() => location.hash);
  return open(test, server, hash.slice("#/".length));
}

/** Presses a button, and gives the text of the file that it downloads. */
export async function downloadedBy(button, name) {
  if (REPRISE_BROWSER === "chromium") {
    const download = button.page().waitForEvent("download");
    await button.click();
    return readFileSync(await (await download).path(), "utf8");
  }
  // Playwright is not told of this Firefox's downloads, so the test looks into the folder.
  const path = `${downloads}/${name}`;
  await button.click();
  await eventually(() => assert.ok(existsSync(path) && statSync(path).size > 0));
  return readFileSync(path, "utf8");
}
