// The colours of a chart's series, as the names of the style sheet's variables.

export const COLOURS = ["--accent", "--late", "--good", "--bad", "--quiet"];

export function colourOf(series: number): string {
  return COLOURS[series % COLOURS.length] ?? "--accent";
}
