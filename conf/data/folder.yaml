title: Your domains
rendered: false
how_to_get: Put the images in <root>/<domain>/<class>/, with at least two domains.
