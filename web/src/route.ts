// All that a screen shows follows from the URL, so that it can be shared.

import { signal } from "@preact/signals";
import { search } from "./api";

export type Parameters = Record<string, string | undefined>;

function read(): { screen: string; parameters: Parameters } {
  const [, screen = "", query] = /^#?\/?([^?]*)(.*)/.exec(location.hash) ?? [];
  return { screen, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = signal(read());
addEventListener("hashchange", () => (route.value = read()));

export function link(screen: string, parameters: Parameters = {}): string {
  return `#/${screen}${search(parameters)}`;
}

export function linkHere(changes: Parameters): string {
  return link(route.value.screen, { ...route.value.parameters, ...changes });
}

/** Changes some parameters. The back button passes over a change that is `minor`. */
export function change(changes: Parameters, minor = false): void {
  history[minor ? "replaceState" : "pushState"](null, "", linkHere(changes));
  route.value = read();
}
