"""Tables in; figures, HTML, CSV and LaTeX out."""
