title: CamVid
rendered: false
how_to_get: >-
  Get CamVid (Brostow, Fauqueur and Cipolla, 2009) with its 11-class masks, in SegNet's layout: <root>/train/ holds
  <sequence>_<frame> images and <root>/trainannot/ their masks, and likewise val and test.
