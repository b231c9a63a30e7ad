// Builds the page into the server's crate, with the licences of the packages that it holds.

import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const output = "../crates/server/page";
const { metafile } = await build({
  entryPoints: ["src/app.tsx", "src/app.css"],
  outdir: output,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  legalComments: "none",
  metafile: true,
});
copyFileSync("src/index.html", `${output}/index.html`);

const names = Object.keys(metafile.inputs).map((path) => /node_modules\/((@[^/]+\/)?[^/]+)/.exec(path)?.[1]);
const packages = [...new Set(names.filter(Boolean))].sort();
const licences = packages.map((name) => `${name}\n\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8")}`);
writeFileSync(`${output}/licenses.txt`, licences.join("\n\n"));
