"""Users' files, as they save them: from bytes to cells, to a layout, to dates by assets."""
