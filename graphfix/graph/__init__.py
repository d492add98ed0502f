"""The graph that the stages work on, what is known of its values, and the bridge to protobuf."""
