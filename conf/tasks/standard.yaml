setting: standard
