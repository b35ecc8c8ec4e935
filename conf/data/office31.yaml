title: Office-31
rendered: false
domains: [amazon, dslr, webcam]
how_to_get: >-
  Download Office-31 (Saenko et al. 2010) from https://people.eecs.berkeley.edu/~jhoffman/domainadapt/
  and unpack it so that <root>/amazon/images/<class>/ holds images.
