// Names the CI job that has submitted a run.

import { h } from "../lib/dom.js";
import { definitionList, section } from "../lib/parts.js";

/** @typedef {import("../lib/dom.js").Content} Content */

/**
 * Draws the job, its repository and its ref on one line. An id token may lack any of them.
 * @type {(ci: any) => Content}
 */
export function ciJobLine({ issuer, job, repository, ref }) {
  const place = [repository, ref].filter(Boolean).join(" on ");
  return [job ?? issuer, place && h("span.quiet", ` in ${place}`)];
}

/**
 * Draws all that the job's id token has said about it.
 * @type {(ci: any) => Content}
 */
export const ciJobSection = (ci) => section("CI job", definitionList({
  Job: ci.job,
  Pipeline: ci.pipeline,
  Workflow: ci.workflow,
  Repository: ci.repository,
  Ref: ci.ref,
  "Started by": ci.actor,
  Issuer: ci.issuer,
}));
