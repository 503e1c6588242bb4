"""The one search by which every method's λ is chosen."""

FACTOR = 4.0


def tune(score, start, max_moves=8):
    """Climb by factors of 4, until both neighbours score lower. ``score`` should be cached."""
    best = 0
    for _ in range(max_moves):
        previous = best
        best = max([best, best - 1, best + 1], key=lambda power: score(start * FACTOR**power))
        if best == previous:
            break
    return start * FACTOR**best
