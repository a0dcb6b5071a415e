#pragma once

#include <string_view>

namespace sheave::html::detail {

/// The part of the report's script that answers the user: choosing, searching, the side panel, and moving about.
inline constexpr std::string_view viewer_script = R"js(
const report = JSON.parse($('script[type]').textContent);
const view = $('.view'), padding = 40;
let method, chosen, zoom = 1;
// What the side panel goes back to: a search's results, a fallback's nodes or an instruction's. Without one, the overview.
let listing;

// Turns positions into references.
function prepare(method) {
  const {nodes, steps} = method;
  steps.forEach((step, at) => Object.assign(step, {at, nodes: new Set()}));
  for (const fallback of method.fallbacks) fallback.nodes = [...new Set(fallback.nodes)].map(at => nodes[at]);
  nodes.forEach((node, at) => {
    Object.assign(node, {first: at, last: at, users: [], reads: node.reads.map(operand => nodes[operand])});
    for (const operand of node.reads) operand.users.push(node);
    for (const piece of node.pieces) (piece.step = steps[piece.step]).nodes.add(node);
    node.text = [node.name, node.op, node.path.join('.'), node.source, node.code, node.types, ...node.stored,
                 ...node.pieces.flatMap(({op, step}) => [op, `on:${step.backend}`, step.delegate]),
                 ...node.verdicts.map(verdict => verdict.reason)].join('\n').toLowerCase();
  });
  if (!nodes.length) return;
  method.root = Object.assign(groupOf('', inParts(fold(nodes))), {open: true});
  openSensibly(method.root);
}

function eachOpenGroup(visit, group = method.root) {
  if (!group?.open) return;
  visit(group);
  for (const box of group.children) eachOpenGroup(visit, box);
}

function redraw() {
  const {root, nodes} = method;
  if (root) connect(root, nodes), layOut(root, widthOf);
  refill('.graph', root && drawGroup(root, activate));
  setZoom(zoom);
  highlight();
}

function highlight() {
  const found = new Set(listing?.nodes.map(shownAs)), shown = chosen && shownAs(chosen);
  eachOpenGroup(group => {
    for (const box of group.children) {
      box.element.classList.toggle('found', found.has(box));
      box.element.classList.toggle('chosen', box === shown);
    }
    for (const {element, source, targets} of group.wires.values())
      element.classList.toggle('chosen', source === shown || targets.has(shown));
  });
  $('.cursor')?.remove();
  const times = nodesOf(chosen).flatMap(node => node.pieces.map(piece => piece.step.at)).sort((a, b) => a - b);
  if (times.length) $('.arena').append(html('div', {class: 'cursor', style: during(times[0], times.at(-1), method)}));
}

const nodesOf = box => box ? method.nodes.slice(box.first, box.last + 1) : [];

function setZoom(factor) {
  const centre = [(view.scrollLeft + view.clientWidth / 2) / view.scrollWidth, (view.scrollTop + view.clientHeight / 2) / view.scrollHeight];
  const width = (method.root?.width ?? 0) + 2 * padding, height = (method.root?.height ?? 0) + 2 * padding;
  const changed = factor !== zoom;
  zoom = Math.min(Math.max(factor, 0.02), 3);
  filled($('.graph'), {viewBox: `${-padding} ${-padding} ${width} ${height}`, width: width * zoom, height: height * zoom}, []);
  if (changed) view.scrollTo(centre[0] * view.scrollWidth - view.clientWidth / 2, centre[1] * view.scrollHeight - view.clientHeight / 2);
}

function fit() {
  const {width, height} = $('.graph').viewBox.baseVal;
  setZoom(Math.min(view.offsetWidth / width, view.offsetHeight / height, 1));
}

function choose(box) {
  chosen = box;
  const address = box && !box.children ? new URLSearchParams({method: method.name, node: box.name}) : '';
  // A page that is framed, as in a notebook, has no address of its own.
  if (window === top) history.replaceState(null, '', '#' + address);
  highlight();
  refill('aside', box ? boxPanel(box) : listing ? listPanel() : overviewPanel()).scrollTop = 0;
}

// A group opens or closes where it stands.
function activate(box) {
  if (box.children) {
    const before = box.element.getBoundingClientRect();
    box.open = !box.open;
    redraw();
    const after = box.element.getBoundingClientRect();
    view.scrollBy(after.left - before.left, after.top - before.top);
    box.element.focus({preventScroll: true});
  }
  choose(box);
}

function reveal(node) {
  if (shownAs(node) !== node) {
    for (let outer = node.parent; outer; outer = outer.parent) outer.open = true;
    redraw();
  }
  choose(node);
  node.element.scrollIntoView({block: 'center', inline: 'center'});
}

function setAllOpen(open) {
  (function set(group) {
    for (const box of group?.children ?? []) if (box.children) box.open = open, set(box);
  })(method.root);
  if (!open && method.root) openSensibly(method.root);
  redraw();
  scrollToStart();
}

function scrollToStart() {
  const target = chosen ? shownAs(chosen) : method.root?.children.find(box => box.row === 1);
  target?.element.scrollIntoView({block: 'center', inline: 'center'});
}

function list(title, nodes, notes = []) {
  listing = title && {title, nodes, notes};
  choose(undefined);
}

// Every word must occur somewhere in what is known of a node.
function search(text) {
  const words = ($('input').value = text).toLowerCase().split(/\s+/).filter(word => word);
  const nodes = method.nodes.filter(node => words.every(word => node.text.includes(word)));
  list(words.length ? `${counted(nodes.length, 'node')} found` : undefined, nodes);
}

function chooseStep({at, nodes, delegate, kernel}) {
  list(delegate ? `Delegate ${delegate}` : kernel || 'Control', [...nodes], [`Instruction ${at}`]);
  if (nodes.size) reveal([...nodes][0]);
  if (nodes.size > 1) choose(undefined);
}

const dot = backend => html('span', {class: 'dot', style: paint(backend)});
const code = text => html('code', {}, text);
const small = (...children) => html('small', {}, children);
const button = (label, click, attributes = {}) => html('button', {click, ...attributes}, label);
const section = (title, content) => content.length ? [html('h3', {}, title), content] : [];
const shareText = ({backend, ops, delegates}) =>
    [dot(backend), html('b', {}, backend), ` ${counted(ops, 'op')}`, delegates && ` in ${counted(delegates, 'delegate')}`];

function links(nodes) {
  const most = 200;
  const rows = nodes.slice(0, most).map(node => button(
      [dot(mainBackend(node)), code(node.name), ' ', clipped(node.types), small(node.path.join('.'))],
      () => reveal(node), {class: 'row'}));
  return nodes.length > most ? [...rows, html('p', {}, small(`and ${nodes.length - most} more; search to narrow them`))] : rows;
}

function overviewPanel() {
  const fallbacks = method.fallbacks.map(({op, count, reasons, nodes}) => button(
      [code(op), ` \u00d7${count}`, reasons.map(reason => small(reason))],
      () => (list(op, nodes, reasons), nodes.length === 1 && reveal(nodes[0])), {class: 'row'}));
  const delegated = method.shares.length && method.shares.every(share => share.backend !== 'portable');
  return [
    html('h2', {}, method.name),
    html('p', {}, small('Click a module to open it, and a node to see its source line, its pieces and each verdict.')),
    section('Who runs it', [...method.shares.map(share => html('p', {}, shareText(share))),
                            html('p', {}, small('A dashed node needs no kernel of its own.'))]),
    section('What fell back to the portable kernels', delegated ? [html('p', {}, 'Nothing.')] : fallbacks)];
}

function listPanel() {
  return [button('\u2190 Overview', () => search('')), html('h2', {}, listing.title),
          listing.notes.map(note => html('p', {}, small(note))), links(listing.nodes)];
}

// Equal pieces in several instructions, or of several nodes, make one line.
function pieceLines(box) {
  const lines = new Map();
  for (const {op, count, step} of nodesOf(box).flatMap(node => node.pieces)) {
    const place = step.delegate && !box.children ? `${step.backend}, in ${step.delegate}` : step.backend;
    const key = `${op} ${place}`;
    lines.set(key, {op, place, backend: step.backend, count: count + (lines.get(key)?.count ?? 0)});
  }
  return [...lines.values()].map(({op, place, backend, count}) =>
      html('p', {}, dot(backend), code(op), count > 1 && ` \u00d7${count}`, small(` on ${place}`)));
}

function boxPanel(box) {
  const head = [button(listing ? `\u2190 ${clipped(listing.title)}` : '\u2190 Overview', () => choose(undefined)), html('h2', {}, box.name)];
  const pieces = pieceLines(box);
  if (box.children) return [head, small(counted(sizeOf(box), 'node')), section('Became', pieces)];
  const idle = html('p', {}, 'Nothing that needs a kernel: it is a reshape or control flow, or it was folded, merged or removed.');
  const verdicts = box.verdicts.map(({by, outcome, op, reason}) =>
      html('div', {class: outcome === 'refuses' ? 'verdict refuses' : 'verdict', style: paint(by)},
           html('b', {}, by), ` ${outcome} `, code(op), small(reason && outcome !== 'refuses' && 'Not whole: ', reason)));
  return [
    head, small(box.boundary ? box.op : box.path.join('.')),
    html('pre', {}, box.call, box.call && box.types && '\n\u2192 ', box.types),
    section('Source', box.source ? [small(box.source), box.code && html('pre', {}, box.code)] : []),
    section('Became', pieces.length || box.boundary ? pieces : [idle]),
    section('Verdicts', verdicts),
    section('Weights and state', box.stored.map(text => html('p', {}, code(text)))),
    section('Reads', links(box.reads)), section('Read by', links(box.users))];
}

function showMethod(position) {
  method = report.methods[$('select').selectedIndex = position];
  chosen = listing = undefined;
  refill('.legend', method.shares.map(share => button(shareText(share), () => search(`on:${share.backend}`))));
  drawArena(method, chooseStep);
  redraw();
  scrollToStart();
  search($('input').value);
}

function listen() {
  $('select').onchange = () => showMethod($('select').selectedIndex);
  $('input').oninput = () => search($('input').value);
  $('input').onkeydown = ({key, shiftKey}) => {
    const nodes = listing?.nodes ?? [], at = nodes.indexOf(chosen);
    if (key === 'Enter' && nodes.length) reveal(nodes.at(shiftKey ? Math.max(at, 0) - 1 : (at + 1) % nodes.length));
  };
  document.onkeydown = event => {
    if (event.key === 'Escape') search('');
    if (event.key === '/' && event.target !== $('input')) event.preventDefault(), $('input').select();
  };
  // Dragging moves the picture, unless it starts on a scroll bar, and is no click.
  let dragged = NaN;
  view.onmousedown = ({target, offsetX, offsetY}) => {
    dragged = target !== view || (offsetX < view.clientWidth && offsetY < view.clientHeight) ? 0 : NaN;
  };
  view.onmousemove = ({buttons, movementX, movementY}) => {
    if (buttons !== 1) dragged = NaN;
    if ((dragged += Math.hypot(movementX, movementY)) > 4) view.scrollBy(-movementX, -movementY);
  };
  view.addEventListener('click', event => dragged > 4 && event.stopPropagation(), {capture: true});
  view.addEventListener('wheel', event => {
    if (event.ctrlKey) event.preventDefault(), setZoom(zoom * (event.deltaY < 0 ? 1.1 : 1 / 1.1));
  }, {passive: false});
  refill('nav', button('\u2212', () => setZoom(zoom / 1.25), {title: 'Zoom out'}), button('+', () => setZoom(zoom * 1.25), {title: 'Zoom in'}),
         button('Fit', fit), button('100%', () => setZoom(1)),
         button('Open all', () => setAllOpen(true)), button('Fold', () => setAllOpen(false)));
}

// The address names the chosen node, so that it can be passed on.
function start() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  document.title = refill('h1', report.title).textContent;
  refill('select', report.methods.map(({name}) => html('option', {}, name))).hidden = report.methods.length < 2;
  report.methods.forEach(prepare);
  listen();
  showMethod(Math.max(report.methods.findIndex(({name}) => name === wanted.get('method')), 0));
  const node = method.nodes.find(({name}) => name === wanted.get('node'));
  if (node) reveal(node);
}
start();
)js";

}  // namespace sheave::html::detail
