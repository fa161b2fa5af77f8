"""Matrix products: `problem` describes one, `tiled` and `skinny` solve it, `planner` chooses."""
