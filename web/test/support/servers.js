// Real servers for the tests, each on a store of its own, and services for them to replay into.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { atEnd } from "./endings.js";

const { REPRISE } = process.env;

/** This query counts for hours, and gives no row until then. */
export const ENDLESS = "SELECT max(n % 7) FROM generate_series(1, 1000000000000) AS numbers (n)";

/** Makes a folder that lasts as long as the test. */
export function folder(test) {
  const path = mkdtempSync(`${tmpdir()}/reprise-`);
  atEnd(test, () => rmSync(path, { recursive: true }));
  return path;
}

class Server {
  constructor(place, environment) {
    this.folder = place;
    this.store = `${place}/store`;
    this.environment = { ...process.env, REPRISE_TOKEN: "", ...environment };
  }

  async start(command) {
    const options = { env: this.environment, stdio: ["ignore", "pipe", "ignore"] };
    this.process = spawn(REPRISE, [...command, "--store", this.store], options);
    this.exit = once(this.process, "exit");
    for await (const line of createInterface(this.process.stdout)) {
      if (!line.startsWith("Listening on ")) continue;
      this.url = line.split(" ").at(-1);
      return;
    }
    throw new Error("the server did not start");
  }

  async stop() {
    this.process.kill("SIGKILL");
    await this.exit;
  }

  /** Starts a stopped server again, at the address that it had. */
  restart() {
    return this.start(["serve", "--listen", new URL(this.url).port]);
  }

  /** Runs a command on the server's folder. */
  run(...words) {
    return promisify(execFile)(REPRISE, [...words, "--store", this.store]);
  }

  /** Writes a file beside the store, and gives its path. */
  write(name, text) {
    writeFileSync(`${this.folder}/${name}`, text);
    return `${this.folder}/${name}`;
  }

  async request(path, options) {
    const response = await fetch(`${this.url}/v1/${path}`, options);
    const text = await response.text();
    assert.ok(response.ok, text);
    return JSON.parse(text || "null");
  }

  post(path, body) {
    return this.request(path, { method: "POST", body: JSON.stringify(body) });
  }

  /** Appends events in one commit. */
  append(...events) {
    return this.post("events", events);
  }

  async sql(text) {
    return (await this.post("sql", { sql: text })).rows;
  }
}

async function launch(test, command, environment) {
  const server = new Server(folder(test), environment);
  atEnd(test, () => server.stop());
  await server.start(command);
  return server;
}

/** Serves an empty store. */
export function serve(test, flags = [], environment = {}) {
  return launch(test, ["serve", "--listen", "0", ...flags], environment);
}

/** Serves the small shop of `reprise demo`. */
export function serveDemo(test) {
  return launch(test, ["demo", "--serve", "0"]);
}

/** Builds an event of an order. A time without a date is on 15 March 2024. */
export function order(id, time, payload = {}, more = {}) {
  const business_time = time.includes("T") ? time : `2024-03-15T${time}Z`;
  return { entity_type: "orders", entity_id: id, business_time, payload, ...more };
}

export function many(length, make) {
  return Array.from({ length }, (_, at) => make(at));
}

/** Starts a service that answers each event with the `status` and `body` that `answer` makes of it. */
export async function target(test, answer) {
  const service = createServer(async (request, response) => {
    const event = JSON.parse(Buffer.concat(await request.toArray()));
    const { status = 200, body = {} } = answer(event);
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  });
  await once(service.listen(0, "127.0.0.1"), "listening");
  atEnd(test, () => service.close().closeAllConnections());
  return `http://127.0.0.1:${service.address().port}/`;
}
