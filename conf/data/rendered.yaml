title: Rendered data
rendered: true
