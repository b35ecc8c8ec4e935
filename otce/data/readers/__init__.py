"""Where labelled images come from: folders, lists, torch data sets, downloads and the rendered data."""
