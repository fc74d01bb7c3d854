"""Draws speed-ups as bars on a logarithmic scale."""

import math

ROW_HEIGHT, WIDTH, ZERO, PER_DOUBLING = 22, 720, 190, 75


def draw(ratios: dict[str, float]) -> str:
    height = ROW_HEIGHT * (len(ratios) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{ZERO}" y="16">Speed over MXNet 1.9.1, on a logarithmic scale</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        top, end = ROW_HEIGHT * (row + 1.3), ZERO + PER_DOUBLING * math.log2(ratio)
        parts += [
            f'<text x="8" y="{top + 13:.0f}">{name}</text>',
            f'<rect x="{min(end, ZERO):.0f}" y="{top:.0f}" width="{abs(end - ZERO):.0f}"'
            f' height="16" fill="{"#2b6cb0" if ratio >= 1 else "#c05621"}"/>',
            f'<text x="{max(end, ZERO) + 6:.0f}" y="{top + 13:.0f}">{ratio:.2f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
