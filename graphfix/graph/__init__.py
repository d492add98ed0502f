"""The graph that the passes work on, what is known of its values, and the bridge to protobuf."""
