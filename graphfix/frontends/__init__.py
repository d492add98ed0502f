"""Each front end turns one source into the graph, and holds all that is known of that source."""
