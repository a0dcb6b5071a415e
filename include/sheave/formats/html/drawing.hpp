#pragma once

#include <string_view>

namespace sheave::html::detail {

/// The part of the report's script that draws the graph and the arena.
inline constexpr std::string_view drawing_script = R"js(
const $ = selector => document.querySelector(selector);

// Children that are strings become text nodes. Nothing is ever parsed as markup.
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
    filled(document.createElementNS($('.graph').namespaceURI, tag), attributes, children);
const refill = (selector, ...children) => ($(selector).replaceChildren(), filled($(selector), {}, children));

const colours = new Map([['portable', '#ee7733'], ['cpu', '#0088cc'], ['vulkan', '#009966'], ['xnnpack', '#9955dd']]);
const spareColours = ['#dd4488', '#a09000', '#22aabb', '#996644'];
function paint(backend) {
  if (!backend) return '';
  if (!colours.has(backend)) colours.set(backend, spareColours[colours.size % spareColours.length]);
  return `--colour: ${colours.get(backend)};`;
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
function bytes(count) {
  const unit = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 3);
  return unit ? `${(count / 1000 ** unit).toFixed(1)} ${' kMG'[unit]}B` : counted(count, 'byte');
}
const shortOp = op => op.replace(/^(aten|higher_order)\.([^.]*).*/, '$2');
const clipped = (text, most = 34) => text.length > most ? text.slice(0, most - 1) + '\u2026' : text;

// How many ops each backend runs for a box, the busiest first.
function sharesOf(box) {
  if (box.shares) return box.shares;
  const counts = new Map();
  const parts = box.children?.flatMap(sharesOf) ?? box.pieces.map(piece => [piece.step.backend, piece.count]);
  for (const [backend, count] of parts) counts.set(backend, (counts.get(backend) ?? 0) + count);
  return box.shares = [...counts].sort((a, b) => b[1] - a[1]);
}
const mainBackend = box => sharesOf(box)[0]?.[0];

// A title, a remark beside it, and a second line.
function captionOf(box) {
  if (box.open) return ['\u25be ' + clipped(box.name), '', ''];
  if (box.children) return ['\u25b8 ' + clipped(box.name), '', counted(sizeOf(box), 'node')];
  const types = box.types.replace(/loat(?=\d)|nt(?=\d)/g, '').replaceAll(', ', ',');
  return [clipped(box.boundary ? box.name : shortOp(box.op)), box.label && ' ' + clipped(box.label, 24), clipped(types)];
}

const ruler = document.createElement('canvas').getContext('2d');
ruler.font = getComputedStyle($('.graph')).font;
function widthOf(box) {
  const [title, remark, line] = captionOf(box);
  return Math.ceil(Math.max(ruler.measureText(title + remark).width, ruler.measureText(line).width)) + 20;
}

function drawBox(box, activate) {
  const [title, remark, line] = captionOf(box), shares = sharesOf(box);
  const kind = box.open ? 'open' : box.children ? 'folded' : box.boundary ? 'boundary' : 'node';
  const size = box.open ? {x: 4, y: 4, width: widthOf(box) - 8, height: 20} : {width: box.width, height: box.height};
  // Every backend shows in the bar, however small its share.
  const total = shares.reduce((sum, [, count]) => sum + count, 0), room = box.width - 16 - 6 * shares.length;
  let x = 8;
  const bar = box.open || shares.length < 2 ? [] : shares.map(([backend, count]) => {
    const width = 6 + room * count / total;
    return svg('rect', {class: 'share', style: paint(backend), x: (x += width) - width, y: box.height - 7, width, height: 4});
  });
  return box.element = svg('g', {
        class: `box ${kind}${shares.length || box.open || box.boundary ? '' : ' idle'}`, style: paint(mainBackend(box)),
        transform: `translate(${box.x} ${box.y})`, role: 'button', tabindex: 0, 'data-name': box.name,
        click: () => activate(box), keydown: event => event.key === 'Enter' && activate(box)},
      kind === 'folded' && svg('rect', {class: 'under', ...size, x: 3, y: 3, rx: 6}),
      svg('rect', {class: 'face', ...size, rx: box.boundary ? 16 : 6}), bar,
      svg('text', {class: 'title', x: 10, y: 18}, title, remark && svg('tspan', {class: 'note'}, remark)),
      line && svg('text', {class: 'note', x: 10, y: 33}, line));
}

function drawWires({wires, rows}) {
  const bend = (x0, y0, x1, y1) => `M${x0} ${y0}C${x0} ${(y0 + y1) / 2} ${x1} ${(y0 + y1) / 2} ${x1} ${y1}`;
  const arrivals = new Map(), paths = new Map();
  for (const wire of wires.values()) {
    const {from, lane, top, end} = wire;
    const start = from ? anchor(from, wire) : wire.port, startY = rows[from?.row ?? 0].bottom;
    let path = `M${start} ${from ? from.y + from.height : 0}V${startY}`;
    if (top <= end) path += (top ? bend(start, startY, lane, rows[top].top) : '') + `V${rows[end].bottom}`;
    paths.set(wire, path);
    for (const box of wire.readers) {
      if (!arrivals.has(box)) arrivals.set(box, []);
      arrivals.get(box).push({wire, x: box.row > top ? lane : start});
    }
  }
  // Arrows share a box's top edge in the order in which they come.
  for (const [box, list] of arrivals) {
    const pitch = Math.min(16, (box.width - 24) / list.length);
    list.sort((a, b) => a.x - b.x).forEach(({wire, x}, place) => {
      const to = anchor(box, wire) + (box.open ? 0 : pitch * (place - (list.length - 1) / 2));
      const last = box.open ? bend(x, rows[box.row - 1].bottom, to, box.y)
                            : bend(x, rows[box.row - 1].bottom, to, box.y - 5) + 'v4m-3 -4l3 4l3 -4';
      paths.set(wire, paths.get(wire) + last);
    });
  }
  return [...paths].map(([wire, d]) => wire.element = svg('path', {class: 'wire', d}));
}

function drawGroup(group, activate, odd = true) {
  return [drawWires(group), group.children.map(box => [
    box.open && svg('g', {transform: `translate(${box.x} ${box.y})`},
                    svg('rect', {class: odd ? 'frame odd' : 'frame', width: box.width, height: box.height, rx: 8}),
                    drawGroup(box, activate, !odd)),
    drawBox(box, activate)])];
}

// Outputs and states outlive the last instruction, so time ends with a margin.
function during(first, last, {steps}) {
  const place = at => at > steps.length ? 100 : 98 * at / Math.max(steps.length, 1);
  return `left: ${place(first)}%; width: ${place(last + 1) - place(first)}%;`;
}

function drawArena(method, chooseStep) {
  const {arena, live, steps, buffers} = method;
  refill('summary', html('b', {}, `Arena: ${bytes(arena)}`), html('small', {},
      `, of which at most ${bytes(live)} are live at once.`,
      steps.some(step => step.delegate) && ' It holds what passes between instructions; delegates plan their own memory.'));
  refill('.offsets', html('span', {}, bytes(arena)), html('span', {}, '0'));
  refill('.times', html('span', {}, 'start'), html('span', {}, `${counted(steps.length, 'instruction')} \u2192`), html('span', {}, 'end'));
  refill('.arena', buffers.filter(buffer => buffer.size).map(({offset, size, first, last, role, tensor}) => {
    const name = role ? `${role} ${tensor}` : tensor, writer = role ? undefined : steps[first];
    const legible = size > arena / 9 && last + 1 - first > steps.length / 15;
    return html('div', {
      title: `${name}\n${bytes(size)} at offset ${offset}, from instruction ${first} to ${last}`, click: () => writer && chooseStep(writer),
      style: `${paint(writer?.backend)}${during(first, last, method)}bottom: ${100 * offset / arena}%; height: ${100 * size / arena}%`,
    }, legible && name);
  }));
  refill('.steps', steps.map((step, at) => html('div', {
    title: `${at}: ${step.delegate || step.kernel || 'control'}`, click: () => chooseStep(step),
    style: paint(step.backend) + during(at, at, method)})));
}
)js";

}  // namespace sheave::html::detail
