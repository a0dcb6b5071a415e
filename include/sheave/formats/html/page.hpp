#pragma once

// The report's frame and style. A model's text reaches the page only as JSON that has no `<`, and the script only ever
// puts it into text nodes. The page's policy forbids the browser to fetch anything.

#include <string>
#include <string_view>

#include "sheave/formats/html/drawing.hpp"
#include "sheave/formats/html/layout.hpp"
#include "sheave/formats/html/viewer.hpp"
#include "sheave/ir/text.hpp"

namespace sheave::html {

namespace detail {

inline constexpr std::string_view frame = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>sheave</title>
<style>
:root { color-scheme: light dark; --paper: #fff; --canvas: #f7f8fa; --ink: #1b2028; --faint: #626c7a; --rule: #d9dde4;
  --wire: #98a2b1; --accent: #2f5fe0; --found: #e3b100; --colour: #8b95a5; --mono: ui-monospace, Menlo, Consolas, monospace }
@media (prefers-color-scheme: dark) {
  :root { --paper: #1a1e25; --canvas: #12151a; --ink: #e3e7ed; --faint: #98a2b1; --rule: #333a46; --wire: #626c7a; --accent: #8fb0ff }
}
* { box-sizing: border-box }
body { margin: 0; height: 100vh; display: grid; background: var(--paper); color: var(--ink); font: 13px/1.5 system-ui, sans-serif;
  grid-template: "top top" auto "graph side" minmax(0, 1fr) "arena side" auto / minmax(0, 1fr) min(30em, 40vw) }
header { grid-area: top; display: flex; flex-wrap: wrap; align-items: center; gap: .5em 1em; padding: .6em 1em; border-bottom: 1px solid var(--rule) }
h1 { margin: 0; font-size: 1.15em; overflow-wrap: anywhere }
h2 { margin: 0 0 .2em; font-size: 1.2em }
h3 { margin: 1.4em 0 .4em; color: var(--faint); font-size: .85em; letter-spacing: .05em; text-transform: uppercase }
p { margin: .3em 0 }
code, pre { font: 12px/1.5 var(--mono) }
pre { margin: .3em 0; padding: .5em .7em; border-radius: 6px; background: var(--canvas); white-space: pre-wrap }
small { color: var(--faint); font-size: inherit }
button, input, select { padding: .25em .7em; border: 1px solid var(--rule); border-radius: 6px; background: var(--paper); color: inherit; font: inherit }
button { cursor: pointer }
button:hover { border-color: var(--accent) }
input { margin-left: auto; width: min(28em, 100%) }
.legend { display: flex; flex-wrap: wrap; gap: .5em }
.dot { display: inline-block; width: .75em; height: .75em; margin-right: .45em; border-radius: 3px; background: var(--colour) }

main { grid-area: graph; position: relative; background: var(--canvas) }
nav { position: absolute; top: .7em; left: .7em; display: flex; gap: .3em }
.view { position: absolute; inset: 0; display: flex; overflow: auto; cursor: grab; user-select: none }
.graph { flex: none; margin: auto; font: 12px var(--mono) }
.graph text { fill: var(--ink) }
.graph .note { fill: var(--faint) }
.box { cursor: pointer; outline: none }
.box > .face { fill: color-mix(in srgb, var(--colour) 16%, var(--paper)); stroke: var(--colour) }
.box > .share { fill: var(--colour) }
.box.idle > .face { fill: var(--paper); stroke-dasharray: 3 3 }
.box.boundary > .face { fill: var(--paper); stroke: var(--ink) }
.box.folded > .under { fill: var(--paper); stroke: var(--colour) }
.box.folded > .title { font-weight: bold }
.box.open > .face { fill: var(--rule); stroke: none }
.box.open > .title { font-weight: bold }
.frame { fill: var(--canvas); stroke: var(--wire); stroke-opacity: .55 }
.frame.odd { fill: var(--paper) }
.box.found > .face { stroke: var(--found); stroke-width: 4; stroke-dasharray: none }
.box:hover > .face, .box:focus-visible > .face, .box.chosen > .face { stroke: var(--accent); stroke-width: 2.5; stroke-dasharray: none }
.wire { fill: none; stroke: var(--wire); stroke-width: 1.3; pointer-events: none }
.wire.chosen { stroke: var(--accent); stroke-width: 2 }

aside { grid-area: side; padding: 1em; overflow: auto; overflow-wrap: anywhere; border-left: 1px solid var(--rule) }
aside > button:first-child { margin-bottom: 1em }
aside .row { display: block; width: 100%; margin: .3em 0; padding: .4em .7em; text-align: left }
.row small, .verdict small { display: block }
.verdict { margin: .4em 0; padding-left: .7em; border-left: 3px solid var(--colour) }
.verdict.refuses { border-left-style: dotted }

footer { grid-area: arena; padding: .5em 1em .7em; border-top: 1px solid var(--rule) }
summary { cursor: pointer }
.plot { display: grid; grid-template: min(18vh, 12em) 10px auto / auto minmax(0, 1fr); gap: 3px .6em; margin-top: .4em; font-size: 11px }
.axis { display: flex; justify-content: space-between; color: var(--faint) }
.offsets { flex-direction: column; text-align: right }
.arena, .steps { position: relative; background: var(--canvas) }
.steps, .times { grid-column: 2 }
.plot [title] { position: absolute; min-width: 1px; min-height: 1px; overflow: hidden; white-space: nowrap; text-indent: .4em; cursor: pointer }
.arena > div { background: color-mix(in srgb, var(--colour) 35%, var(--paper)); box-shadow: inset 0 0 0 .5px var(--colour) }
.steps > div { height: 100%; background: var(--colour) }
.arena > .cursor { position: absolute; height: 100%; min-width: 2px; background: #2f5fe022; box-shadow: 0 0 0 1px var(--accent); pointer-events: none }
</style>
<header><h1></h1><select aria-label="Method"></select><div class="legend"></div>
<input type="search" aria-label="Search" placeholder="Search ops, modules, source and reasons"></header>
<main><div class="view"><svg class="graph"></svg></div><nav></nav></main>
<aside><noscript>This page draws itself with a script of its own, and fetches nothing. Allow scripts to see it.</noscript></aside>
<footer><details open><summary></summary><div class="plot">
<div class="axis offsets"></div><div class="arena"></div><div class="steps"></div><div class="axis times"></div>
</div></details></footer>
)html";

}  // namespace detail

inline std::string page_around(std::string_view facts) {
  return concat(detail::frame, "<script type=\"application/json\">\n", facts, "\n</script>\n<script>\n'use strict';\n",
                detail::layout_script, detail::drawing_script, detail::viewer_script, "</script>\n</html>\n");
}

}  // namespace sheave::html
