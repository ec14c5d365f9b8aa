"""The loop: plan, collect, judge, plan again."""
