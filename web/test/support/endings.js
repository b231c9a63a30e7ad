// Cleaning up after a test. What was started last ends first, so a page closes before its server
// stops, and one ending that fails does not keep the others from running.

const endings = new WeakMap();

async function endAll(list) {
  const failures = [];
  for (const end of list.toReversed()) {
    try {
      await end();
    } catch (error) {
      failures.push(error);
    }
  }
  if (failures.length) throw failures[0];
}

export function atEnd(test, end) {
  if (!endings.has(test)) {
    endings.set(test, []);
    test.after(() => endAll(endings.get(test)));
  }
  endings.get(test).push(end);
}
