// A case file, told as a sequence of calls.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./support/browser.js";
import { card, fits, lists, shows } from "./support/looking.js";
import { many, order, serve } from "./support/servers.js";

const CALLS = `
[[event]]
call = "POST /login"
answer.status = 200

[[event]]
call = "POST /orders/7/pay"
request.body = '{"cents": 500}'
answer.status = 200

[[event]]
call = "POST /charges"
dependency = "gateway"
answer.status = 201

[[event]]
call = "POST /orders/7/pay"
request.body = '{"cents": 500}'
answer.status = 500
answer.body = '<img src=x> charged twice'
`;

const steps = (page) => page.locator(".sequence summary");
const failing = (page) => page.locator(".sequence .failing summary");

function choose(page, path) {
  return page.getByLabel("Open a case file").setInputFiles(path);
}

test("a case is a sequence of calls, with the failing one marked", async (t) => {
  const server = await serve(t);
  const page = await open(t, server, "cases");
  await choose(page, server.write("twice.case", `case = 1\nfails_when = "status >= 500"\n${CALLS}`));
  await lists(steps(page), [
    "1. POST /login 200",
    "2. POST /orders/7/pay 200",
    "↳ gateway POST /charges 201",
    "3. POST /orders/7/pay 500 fails here",
  ]);
  await shows(page.locator(".failing"), "<img src=x> charged twice");
  await fits(page, "case");

  await choose(page, server.write("accepted.case", `case = 1\n${CALLS}expected.status = 409\n`));
  await lists(failing(page), ["3. POST /orders/7/pay 500 expected 409 fails here"]);
  await choose(page, server.write("unseen.case", `case = 1\nfails_when = "status = 418"\n${CALLS}`));
  await shows(card(page, "unseen.case"), "No recorded answer fails.");
  await lists(failing(page), []);

  // In a long case, the last payment alone calls the gateway twice.
  const charge = '[[event]]\ncall = "POST /charges"\ndependency = "gateway"\n';
  const payments = many(2000, (at) => `[[event]]\ncall = "POST /pay"\nentity_id = "O${at}"\n${charge}`);
  const twice = "count(dependency) OVER (PARTITION BY entity_id) > 1";
  await choose(
    page,
    server.write("long.case", `case = 1\nfails_when = "${twice}"\n${payments.join("")}${charge}`),
  );
  await shows(card(page, "long.case"), /it fails at step 2000\..*1–50 of 4,001/);
});

test("a case that the command has written opens", async (t) => {
  const server = await serve(t);
  await server.append(
    ...many(3, (at) => order("O1", `1${at}:00:00`, { at }, { event_id: `e${at}`, event_type: "Paid" })),
  );
  const path = `${server.folder}/saved.case`;
  await server.run("case", "save", "--entity", "orders/O1", "--fails-when", "event_id = 'e1'", "--out", path);
  const page = await open(t, server, "cases");
  await choose(page, path);
  await lists(steps(page), ["1. Paid orders/O1", "2. Paid fails here orders/O1", "3. Paid orders/O1"]);
});

test("a case's condition cannot write, and a file that is no case is refused", async (t) => {
  const server = await serve(t);
  const page = await open(t, server, "cases");
  const condition = "true) AS fails FROM recorded) SELECT 1; CREATE TAG taken; WITH judged AS (SELECT (true";
  await choose(page, server.write("sly.case", `case = 1\nfails_when = "${condition}"\n${CALLS}`));
  await shows(page.getByRole("alert"), "could hold a second statement");
  assert.deepEqual(await server.sql("SELECT name FROM system.tags"), []);
  await choose(page, server.write("other.toml", 'name = "other"'));
  await shows(page.getByRole("alert"), "This file is no case.");
  await lists(steps(page), []);
});
