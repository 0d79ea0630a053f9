// Places a merge plan's runs in columns, and routes the edges between them. Units are CSS pixels.

export const BOX_WIDTH = 208;
export const BOX_HEIGHT = 70;
const COLUMN_GAP = 52;
const ROW_GAP = 14;
const COLUMN_STEP = BOX_WIDTH + COLUMN_GAP;
const ROW_STEP = BOX_HEIGHT + ROW_GAP;

/**
 * @typedef {object} Box
 * @property {any} run
 * @property {Box[]} needs
 * @property {number} column the length of the longest chain of needs before the run
 * @property {number} row
 * @property {number} x
 * @property {number} y
 *
 * @typedef {object} Edge
 * @property {Box} from
 * @property {Box} to the box that needs `from`
 * @property {string} path
 * @property {boolean} isImplied whether a longer chain of needs joins the same two runs
 */

/**
 * @param {any[]} runs each after those that it needs
 * @returns {{columns: Box[][], edges: Edge[], width: number, height: number}}
 */
export function layOut(runs) {
  const boxes = new Map();
  const columns = [];
  const edges = [];
  const ancestors = new Map();
  for (const run of runs) {
    // A plan leaves out its runs that are too old to be kept.
    const needs = run.needs.flatMap((name) => boxes.get(name) ?? []);
    const column = Math.max(0, ...needs.map((need) => need.column + 1));
    const box = { run, needs, column };
    boxes.set(run.name, box);
    (columns[column] ??= []).push(box);
    const indirect = new Set(needs.flatMap((need) => ancestors.get(need)));
    ancestors.set(box, [...new Set([...indirect, ...needs])]);
    edges.push(...needs.map((from) => ({ from, to: box, isImplied: indirect.has(from) })));
  }
  columns.forEach(placeColumn);
  return {
    columns,
    edges: edges.map((edge) => ({ ...edge, path: pathOf(edge) })),
    width: columns.length * COLUMN_STEP - COLUMN_GAP,
    height: Math.max(...columns.map((column) => column.at(-1).y)) + BOX_HEIGHT,
  };
}

/** Puts each box near those that it needs, so that chains are straight and few edges cross. */
function placeColumn(column) {
  const meanRow = ({ needs }) => needs.reduce((sum, { row }) => sum + row / needs.length, 0);
  column.sort((one, other) => meanRow(one) - meanRow(other));
  let freeRow = 0;
  for (const box of column) {
    const topNeed = box.column > 0 ? Math.min(...box.needs.map(({ row }) => row)) : 0;
    box.row = Math.max(freeRow, topNeed);
    box.x = box.column * COLUMN_STEP;
    box.y = box.row * ROW_STEP;
    freeRow = box.row + 1;
  }
}

/** An edge that skips columns runs between two rows, so that it passes behind no box. */
function pathOf({ from, to }) {
  const startX = from.x + BOX_WIDTH;
  const startY = from.y + BOX_HEIGHT / 2;
  const endY = to.y + BOX_HEIGHT / 2;
  const start = `M${startX} ${startY}`;
  const arrowhead = "m-5 -4l5 4l-5 4";
  if (to.column === from.column + 1) return start + curve(endY - startY) + arrowhead;
  const laneY = endY + (from.row < to.row ? -ROW_STEP : ROW_STEP) / 2;
  const lane = `H${to.x - COLUMN_GAP}`;
  return start + curve(laneY - startY) + lane + curve(endY - laneY) + arrowhead;
}

/** Crosses the gap between two columns. The curve ends level, to leave room for an arrowhead. */
function curve(drop) {
  const level = 8;
  const width = COLUMN_GAP - level;
  return `c${width / 2} 0 ${width / 2} ${drop} ${width} ${drop}h${level}`;
}
