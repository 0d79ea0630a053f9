// Every Node process of a test command preloads this module. In `node --test` it adds itself as a
// reporter, which writes the results as JSON lines for Zeroshot's test gate.
"use strict";

const path = require("path");

const REPORTS = path.join(__dirname, "..", "..", "reports", "node");
const line = (kind, fields = {}) => `${JSON.stringify({ [kind]: fields })}\n`;
const newReport = () => path.join(REPORTS, `${process.pid}-${Math.random()}`);

/** A reporter must be named on the command line, so the process is started again with it. */
function restartWithReporter() {
  const given = [...process.execArgv, ...(process.env.NODE_OPTIONS || "").split(" ")];
  const has = (flag) => given.some((argument) => argument.split("=")[0] === flag);
  const flags = [];
  if (!has("--test-reporter")) flags.push("--test-reporter=spec");
  if (!has("--test-reporter-destination")) flags.push("--test-reporter-destination=stdout");
  flags.push(`--test-reporter=${require("url").pathToFileURL(__filename)}`);
  flags.push(`--test-reporter-destination=${newReport()}`);
  const { status } = require("child_process").spawnSync(
    process.execPath,
    [...process.execArgv, ...flags, ...process.argv.slice(1)],
    { stdio: "inherit", env: { ...process.env, ZEROSHOT_NODE_REPORTER: "added" } },
  );
  process.exit(status === null ? 1 : status);
}

/** Reports whether the code under test has replaced any function of `node:assert`. */
function watchAssertions() {
  const assert = require("assert");
  const { writeFileSync } = require("fs");
  const functions = () => [assert, assert.strict].map((module) => ({ ...module }));
  const before = functions();
  process.on("exit", () => {
    const after = functions();
    const held = before.every((old, at) => Object.keys(old).every((name) => old[name] === after[at][name]));
    const check = line("runner_check", { subject: "the functions of `node:assert`", has_held: held });
    if (!held) writeFileSync(newReport(), check + line("end"));
  });
}

module.exports = async function* report(events) {
  const { inspect } = require("util");
  const parents = [];
  // Node does not say which test printed what, so a failure gets the output of its file.
  let printed = "";
  for await (const { type, data } of events) {
    if (type === "test:start") parents.splice(data.nesting, Infinity, data.name);
    if (type === "test:stderr") printed = (printed + data.message).slice(-4096);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const { file, name, nesting, details } = data;
    const error = type === "test:fail" && !data.todo && details.error;
    if (details.type === "suite" && (!error || error.failureType === "subtestsFailed")) continue;
    // A file is a test of its own if it defines none, or if it fails outside of them.
    const isFile = nesting === 0 && path.resolve(name) === file;
    const result = {
      file,
      outcome: error ? "failed" : data.skip || data.todo ? "skipped" : "passed",
      kind: isFile && error ? "load_error" : "test",
      output: !error ? "" : isFile ? printed : inspect(error.cause || error),
    };
    const id = isFile ? file : [file, ...parents.slice(0, nesting), name].join("::");
    yield line("test", { id, result });
  }
  yield line("end");
};

if (process.env.NODE_TEST_CONTEXT) {
  watchAssertions();
} else if (
  process.execArgv.includes("--test") &&
  !process.env.ZEROSHOT_NODE_REPORTER &&
  process.allowedNodeEnvironmentFlags.has("--test-reporter")
) {
  restartWithReporter();
}
