import js from "@eslint/js";
import ts from "typescript-eslint";

const GLOBALS = [
  "console",
  "DataTransfer",
  "document",
  "fetch",
  "File",
  "performance",
  "TextDecoder",
  "URL",
];

export default [
  js.configs.recommended,
  {
    files: ["tests/**/*.mjs"],
    languageOptions: { globals: Object.fromEntries(GLOBALS.map((name) => [name, "readonly"])) },
  },
  ...ts.configs.recommendedTypeChecked.map((config) => ({ ...config, files: ["**/*.ts"] })),
  {
    files: ["**/*.ts"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      // Names and contexts come from strangers, and stay text.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
];
