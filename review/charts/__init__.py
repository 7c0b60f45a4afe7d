"""Pictures of what is particular to one agent: its flow, or else its tools. Graphviz lays them out."""
