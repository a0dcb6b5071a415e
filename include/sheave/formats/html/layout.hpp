#pragma once

#include <string_view>

namespace sheave::html::detail {

/// The part of the report's script that folds nodes into modules, and finds a place for each box and wire.
inline constexpr std::string_view layout_script = R"js(
// A box is a node, or a group of neighbouring nodes from `first` to `last`. Nodes come in the order in which they run,
// so folding neighbours makes no cycle. Each open group is laid out by itself, in rows from top to bottom.
const gap = {boxes: 18, rows: 26, wires: 8, margin: 14, title: 24};
const boxHeight = 44;

function groupOf(name, children) {
  const group = {name, children, first: children[0].first, last: children.at(-1).last, open: false};
  for (const child of children) child.parent = group;
  return group;
}

// Long lists are cut into parts, so that no click opens thousands of boxes.
function inParts(boxes) {
  if (boxes.length <= 200) return boxes;
  const parts = [];
  for (let at = 0; at < boxes.length; at += 100) {
    const part = boxes.slice(at, at + 100);
    parts.push(groupOf(`nodes ${part[0].first} to ${part.at(-1).last}`, part));
  }
  return inParts(parts);
}

function fold(nodes, depth = 0) {
  const boxes = [];
  for (let at = 0, end = 1; at < nodes.length; at = end++) {
    const {path} = nodes[at];
    while (depth < path.length && nodes[end]?.path[depth] === path[depth]) ++end;
    if (end === at + 1) {
      nodes[at].label = path.slice(depth).join('.');
      boxes.push(nodes[at]);
      continue;
    }
    const inner = fold(nodes.slice(at, end), depth + 1);
    // An index alone says little, and a module that only wraps another needs no frame.
    const name = /^\d+$/.test(path[depth]) ? path.slice(Math.max(depth - 1, 0), depth + 1).join('.') : path[depth];
    if (inner.length === 1) inner[0].name = [name, ...path.slice(depth + 1, inner[0].depth + 1)].join('.');
    boxes.push(inner.length === 1 ? inner[0] : Object.assign(groupOf(name, inParts(inner)), {depth}));
  }
  return boxes;
}

const sizeOf = box => box.last - box.first + 1;
const visibleIn = group => group.children.flatMap(box => box.open ? visibleIn(box) : [box]);

// Opens what holds most of the model, and then level after level while the picture stays small.
function openSensibly(root) {
  for (;;) {
    const visible = visibleIn(root), folded = visible.filter(box => box.children);
    const count = folded.reduce((sum, box) => sum + box.children.length - 1, visible.length);
    const chosen = count <= 40 ? folded : folded.filter(box => 2 * sizeOf(box) > sizeOf(root));
    if (chosen.length === 0) return;
    for (const box of chosen) box.open = true;
  }
}

function shownAs(node) {
  let shown = node;
  for (let outer = node.parent; outer; outer = outer.parent) if (!outer.open) shown = outer;
  return shown;
}

// All edges that start at one visible box are one wire. In each group that it crosses, it comes `from` a child or from
// outside, goes `to` some children, and perhaps `leaves`.
function connect(root, nodes) {
  (function clear(group) {
    group.wires = new Map();
    group.children.filter(box => box.open).forEach(clear);
  })(root);
  for (const node of nodes) {
    for (const operand of node.reads) {
      const source = shownAs(operand), target = shownAs(node);
      if (source === target) continue;
      const wireBeside = ({parent: {wires}}) => {
        if (!wires.has(source)) wires.set(source, {source, to: new Set(), targets: new Set()});
        wires.get(source).targets.add(target);
        return wires.get(source);
      };
      let from = source, to = target;
      for (; from.parent.last < target.last; from = from.parent) Object.assign(wireBeside(from), {from, leaves: true});
      for (; to.parent !== from.parent; to = to.parent) wireBeside(to).to.add(to);
      Object.assign(wireBeside(from), {from}).to.add(to);
    }
  }
}

// Row 0 and the last row hold no boxes: wires enter and leave there.
function assignRows(group) {
  const boxes = group.children;
  for (const box of boxes) Object.assign(box, {row: 1, above: new Map(), below: new Map(), leaves: false});
  for (const wire of group.wires.values()) {
    if (wire.leaves) wire.from.leaves = true;
    for (const box of wire.from ? wire.to : []) box.above.set(wire.from, wire), wire.from.below.set(box, wire);
  }
  for (const box of boxes) for (const next of box.below.keys()) next.row = Math.max(next.row, box.row + 1);
  // A box with no more inputs than readers sinks towards the first of them, which shortens the wires.
  for (const box of [...boxes].reverse()) {
    if (box.below.size >= Math.max(box.above.size, 1) && !box.leaves)
      box.row = Math.min(...[...box.below.keys()].map(next => next.row)) - 1;
  }
  const rows = Array.from({length: Math.max(...boxes.map(box => box.row)) + 2}, () => ({boxes: []}));
  for (const box of boxes) rows[box.row].boxes.push(box);
  let y = 0;
  for (const row of rows) {
    row.top = y;
    row.bottom = y + Math.max(row === rows[0] ? gap.title : 0, ...row.boxes.map(box => box.height));
    for (const box of row.boxes) box.y = y;
    y = row.bottom + (row === rows.at(-2) ? gap.margin : row === rows[0] ? gap.margin : gap.rows);
  }
  return rows;
}

// Where a wire meets a box: at an open group's port, or else in the middle.
const anchor = (box, wire) => box.x + (box.open ? box.wires.get(wire.source).port : box.width / 2);

// Puts a row's boxes as near as they fit to their neighbours in the next row. Boxes that collide move on as one block.
function alignRow({boxes}, side) {
  const wishes = boxes.map(box => {
    // Ports only break ties: if they set the places, a chain of open groups would drift sideways.
    const near = [...box[side]].filter(([other]) => Math.abs(other.row - box.row) === 1)
                     .map(([other, wire]) => other.centre + (anchor(other, wire) - other.centre) / 1000);
    const centre = near.length ? near.reduce((sum, x) => sum + x) / near.length : box.centre ?? 0;
    // A dead end, such as a check, gives way to the boxes that go on.
    return {box, centre, weight: (near.length ? 1 : 0.01) * (box.below.size || box.leaves ? 1 : 0.01)};
  }).sort((a, b) => a.centre - b.centre || b.weight - a.weight);
  const blocks = [];
  for (const {box, centre, weight} of wishes) {
    let block = {boxes: [box], left: centre - box.width / 2, width: box.width + gap.boxes, weight};
    while (blocks.length && blocks.at(-1).left + blocks.at(-1).width > block.left) {
      const before = blocks.pop(), weight = before.weight + block.weight;
      block = {boxes: [...before.boxes, ...block.boxes], width: before.width + block.width, weight,
               left: (before.left * before.weight + (block.left - before.width) * block.weight) / weight};
    }
    blocks.push(block);
  }
  for (let {boxes, left} of blocks) {
    for (const box of boxes) Object.assign(box, {x: left, centre: left + box.width / 2}), left += box.width + gap.boxes;
  }
}

// A wire that skips rows runs down a straight lane, at the nearest place that is free in all of them.
function routeLanes(group, rows) {
  const taken = group.children.map(box => ({low: box.x - 4, high: box.x + box.width + 4, top: box.row, end: box.row}));
  const reserve = (top, end, wanted) => {
    const blocked = taken.filter(each => each.top <= end && each.end >= top).sort((a, b) => a.low - b.low);
    let x = wanted, low = -Infinity, high = -Infinity;
    for (const each of blocked) {
      if (each.low - gap.wires >= high) {
        if (high > wanted) break;
        low = each.low - gap.wires;
      }
      high = Math.max(high, each.high + gap.wires);
    }
    if (low < wanted && wanted < high) x = wanted - low < high - wanted ? low : high;
    taken.push({low: x, high: x, top, end});
    return x;
  };
  const wires = [...group.wires.values()];
  for (const wire of wires) {
    wire.readers = [...wire.to].sort((a, b) => a.row - b.row);
    wire.top = wire.from ? wire.from.row + 1 : wire.readers[0].row === 1 ? 1 : 0;
    wire.end = wire.leaves ? rows.length - 1 : wire.readers.at(-1).row - 1;
  }
  for (const wire of wires.sort((a, b) => (a.end - a.top) - (b.end - b.top))) {
    const wanted = anchor(wire.readers.find(box => box.row > wire.top) ?? wire.from ?? wire.readers[0], wire);
    if (wire.top <= wire.end) wire.lane = reserve(wire.top, wire.end, wanted);
    wire.port = !wire.from && wire.top === 1 ? reserve(0, 0, anchor(wire.readers[0], wire)) : wire.lane;
  }
  return taken;
}

// `widthOf` measures a box that is not open, or an open one's title.
function layOut(group, widthOf) {
  for (const box of group.children) {
    if (box.open) layOut(box, widthOf);
    else Object.assign(box, {width: widthOf(box), height: boxHeight});
    box.centre = undefined;
  }
  const rows = group.rows = assignRows(group);
  for (const row of rows) alignRow(row, 'above');
  for (const row of [...rows].reverse()) alignRow(row, 'below');
  for (const row of rows) alignRow(row, 'above');

  const taken = routeLanes(group, rows);
  const low = taken.reduce((x, each) => Math.min(x, each.low), Infinity);
  const high = taken.reduce((x, each) => Math.max(x, each.high), -Infinity);
  group.width = Math.max(high - low + 2 * gap.margin, widthOf(group) + gap.margin);
  group.height = rows.at(-1).bottom;
  const shift = (group.width - high - low) / 2;
  for (const box of group.children) box.x += shift;
  for (const wire of group.wires.values()) wire.lane += shift, wire.port += shift;
}
)js";

}  // namespace sheave::html::detail
