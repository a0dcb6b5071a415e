"""The page that `--report` writes, as a browser shows it."""

import os
import re

import torch
from browser import visit
from harness import Function, export, sheave
from torch import nn


def report_of(folder, *arguments):
    sheave("lower", *arguments, "-o", folder / "model.pte", "--report", folder / "report.html")
    return folder / "report.html"


class Split(nn.Module):
    """Vulkan leaves the narrowing of float64 to the CPU backend, and both leave the sorting to the portable kernels."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, wide):
        mixed = self.layer(x) + wide.float()
        return mixed.sort(1).values * x


def test_the_graph_its_colours_and_its_verdicts(tmp_path):
    source = export(Split(), (torch.randn(3, 4), torch.randn(3, 4).double()), tmp_path / "m.pt2")
    seen = visit(
        report_of(tmp_path, source, "--backends", "vulkan,cpu"),
        """
        seen.arrows = arrows();
        seen.colours = ['linear', 'add', 'to', 'sort'].map(colour);
        seen.legend = all('.legend .dot').map(dot => [dot.parentNode.innerText, getComputedStyle(dot).backgroundColor]);
        seen.overview = panel();
        press('aten.sort.default');
        seen.sort = panel();
        seen.address = location.hash;
        click(box('to'));
        seen.to = panel();
        seen.buffers = all('.arena > [title]').map(each => each.title);
        click(all('.arena > [title]').find(each => each.title.includes('int64')));
        seen.writer = names('.box.chosen');
        """,
    )
    edges = [
        "x > linear",
        "wide > to",
        "linear > add",
        "to > add",
        "add > sort",
        "sort > mul",
        "x > mul",
        "mul > output 0",
    ]
    assert sorted(seen["arrows"]) == sorted(edges)
    legend = {text.split()[0]: colour for text, colour in seen["legend"]}
    assert len(set(legend.values())) == 3
    assert seen["colours"] == [legend[name] for name in ("vulkan", "vulkan", "cpu", "portable")]
    assert "not on cpu: it has no lowering for aten.sort.default" in seen["overview"]
    assert re.search(r"test_report.py:\d+\s+return mixed.sort\(1\).values \* x", seen["sort"])
    assert "aten.sort.default on portable" in seen["sort"]
    assert seen["address"] == "#method=forward&node=sort"
    assert re.search(r"vulkan refuses aten\S+\s+.*float64.*\s+cpu takes ", seen["to"])
    assert any(title.startswith("input wide: float64[3, 4]") for title in seen["buffers"])
    assert seen["writer"] == ["sort"]


def test_methods_branches_pieces_and_addresses(tmp_path):
    def branch(x):
        return torch.cond(x.sum() > 0, lambda t: t.sin().abs(), torch.cos, (x,))

    first = export(branch, (torch.randn(3),), tmp_path / "a.pt2")
    second = export(nn.Linear(4, 2), (torch.randn(3, 4),), tmp_path / "b.pt2")
    seen = visit(
        report_of(tmp_path, f"choose={first}", f"project={second}", "--backends", "portable"),
        """
        seen.addressed = panel();
        all('select')[0].selectedIndex = 0;
        all('select')[0].dispatchEvent(new Event('change'));
        click(box('cond, graph 0'));
        seen.arrows = arrows();
        """,
        address="#method=project&node=linear",
    )
    assert "aten.addmm.default on portable" in seen["addressed"]
    assert "weight: float32[2, 4]" in seen["addressed"]
    assert {"inputs_0 > cond, graph 0", "cond, graph 0 > cond", "cos > cond", "gt > cond"} <= set(seen["arrows"])


def test_text_from_the_model_stays_text(tmp_path):
    name = "</script><img src=x onerror=\"seen['ran']=1\">'&lté"

    def forward(self, x):
        return getattr(self, name)(x)  # </script><!--<script>seen.ran = "1"</script> \\

    model = Function(forward, **{name: nn.Sequential(nn.ReLU(), nn.Tanh())})
    source = export(model, (torch.randn(3),), tmp_path / "m.pt2").rename(
        tmp_path / os.fsdecode(b"<img>\xff\xe2\x82.pt2")
    )
    seen = visit(
        report_of(tmp_path, source),
        """
        seen.boxes = names('.box');
        click(box('relu'));
        seen.panel = panel();
        seen.title = all('h1')[0].innerText;
        seen.foreign = all('img, [src], [href], [onerror]').length;
        """,
    )
    assert name in seen["boxes"]
    assert '# </script><!--<script>seen.ran = "1"</script> \\\\' in seen["panel"]
    assert seen["title"].endswith("/<img>\ufffd\ufffd\ufffd.pt2")
    assert seen["foreign"] == 0
    assert "ran" not in seen


class Block(nn.Module):
    def forward(self, x, shared):
        for _ in range(12):
            x = x + (x.sin() * shared).cos()
        return x


class Tail(nn.Module):
    def forward(self, x):
        for _ in range(450):
            x = x.atan()
        return x


class Deep(nn.Module):
    """About as many nodes as Qwen3 has, with a long run of them in one module."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(28))
        self.tail = Tail()

    def forward(self, x):
        shared = x.tanh()
        for layer in self.layers:
            x = layer(x, shared)
        return self.tail(x)


def test_a_large_model_starts_folded_and_can_be_searched(tmp_path):
    seen = visit(
        report_of(tmp_path, export(Deep(), (torch.randn(4),), tmp_path / "m.pt2")),
        """
        seen.start = all('.box').length;
        type('LAYERS.17 aten.cos');
        seen.results = panel();
        key('Enter');
        key('Enter');
        seen.chosen = names('.box.chosen');
        seen.inView = isInView(seen.chosen[0]);
        click(box('layers.17'));
        seen.marked = names('.box.found');
        key('Escape');
        seen.parts = names('.box.folded').filter(name => name.startsWith('nodes')).length;
        press('Open all');
        seen.whole = [all('.box.node').length, overlaps()];
        press('Fold');
        seen.end = all('.box').length;
        const scrolled = all('.view')[0].scrollTop;
        for (const kind of ['mousedown', 'mousemove', 'click'])
          box('layers.9').dispatchEvent(new MouseEvent(kind, {bubbles: true, buttons: 1, movementY: -50}));
        seen.drag = [all('.view')[0].scrollTop - scrolled, all('.box').length];
        """,
    )
    assert seen["start"] == seen["end"] < 50
    assert "12 nodes found" in seen["results"]
    assert seen["chosen"] == [f"cos_{17 * 12 + 1}"]
    assert seen["inView"]
    assert seen["marked"] == ["layers.17"]
    assert seen["drag"] == [50, seen["end"]]
    assert seen["parts"] == 5
    assert seen["whole"] == [1 + 28 * 12 * 4 + 450, 0]
