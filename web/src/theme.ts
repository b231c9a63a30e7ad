// The page is light or dark. It follows the browser until the user chooses.

import { effect, signal } from "@preact/signals";

const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
export const theme = signal(localStorage.getItem("theme") ?? preferred);

effect(() => {
  document.documentElement.dataset.theme = theme.value;
});

export function toggleTheme(): void {
  theme.value = theme.value === "dark" ? "light" : "dark";
  localStorage.setItem("theme", theme.value);
}
