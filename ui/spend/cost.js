// Describes a cost of which a part may be unknown.

import * as format from "../lib/format.js";

/**
 * Formats the cost of a row or a total. Tokens with no price never appear to be free.
 * @param {{costUsd: number | null, knownCostUsd: number}} spend
 * @returns {string}
 */
export function costText({ costUsd, knownCostUsd }) {
  if (costUsd !== null) return format.dollars(costUsd);
  if (knownCostUsd === 0) return "no price";
  // "At least <$0.01" would contradict itself.
  return knownCostUsd < 0.005 ? "unknown" : `at least ${format.dollars(knownCostUsd)}`;
}
