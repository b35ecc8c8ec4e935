import re
import shutil
import subprocess

import pytest

from otce.cli.train import train
from otce.report.text import Cell, Table, as_latex, as_text
from support.commands import configure_study

AWKWARD = r"[a]_b & 5% \x{}^~#$"
TABLE = Table([["Source", "OTCE"], [AWKWARD, Cell("-0.500", "-0.70 to 0.10", "0.900", best=True)], ["b-1", AWKWARD]])


def test_latex_keeps_all_of_a_cell_and_the_terminal_its_short_form():
    latex = as_latex(TABLE)
    assert r"\textbf{$-$0.500}" in latex
    assert r"{\scriptsize $-$0.70 to 0.10}" in latex
    assert r"{\scriptsize paper 0.900}" in latex
    assert latex.count(r"{[}a]\_b \& 5\% \textbackslash{}x\{\}\textasciicircum{}\textasciitilde{}\#\$") == 2
    assert "\nb-1 &" in latex
    assert as_text(TABLE.rows).splitlines()[1] == f"{AWKWARD}  -0.500 (0.900)"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_table_compiles_with_booktabs_alone(tmp_path):
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{as_latex(TABLE)}\end{{document}}"
    (tmp_path / "table.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "table.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_a_studys_latex_has_the_figures_of_its_page(tmp_path, write_domains):
    write_domains(tmp_path / "data")
    out = train(configure_study(tmp_path, f"output_dir={tmp_path}/out", "+published.art.otce=0.123"))
    page = (out / "report.html").read_text()
    html = page[page.index("<table>") : page.index("</table>")]
    latex = (out / "tables/pearson.tex").read_text().replace("$-$", "-")
    best, notes = re.findall('class="best">(.*?)<', html), re.findall("<small.*?>(.*?)<", html)
    assert len(best) >= 3
    assert "paper 0.123" in notes
    assert sum(" to " in note for note in notes) >= 6
    assert re.findall(r"\\textbf{(.*?)}", latex) == best
    assert re.findall(r"{\\scriptsize (.*?)}", latex) == notes
    assert page.index("<em>auxiliary task</em>") < page.index("auxiliary tasks")
    assert "mean nothing" not in page
