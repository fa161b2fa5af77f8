"""Times anygfx beside rocBLAS and MIOpen, for a report. Nothing else in anygfx calls those libraries."""
