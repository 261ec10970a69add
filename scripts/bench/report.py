"""The benchmark's results against their targets, as Markdown and as a chart."""

from statistics import median

Results = dict[str, list[dict[str, float]]]
FORMS = ("conda", "tar.gz", "run", "tar.xz")
PEERS = ("micromamba", "shell", "pyinfra", "Ansible")


def seconds(results: Results, name: str) -> float:
    return median(run["seconds"] for run in results[name])


def cold(results: Results, form: str) -> dict[str, float]:
    floor = max(seconds(results, f"{form}: {half} alone") for half in ("download", "unpack"))
    tools = (tool for tool in ("gpusetup", *PEERS) if f"{form}: {tool}" in results)
    return {"floor": floor} | {tool: seconds(results, f"{form}: {tool}") for tool in tools}


def tables(results: Results) -> str:
    def row(*cells: str) -> str:
        return f"| {' | '.join(cells)} |"

    def target(work: str, value: float, most: float, unit: str = " x") -> str:
        shown = f"{value:.0f}" if unit == " MB" else f"{value:.2f}"
        return row(work, f"{shown}{unit}", f"{most:g}{unit}", "met" if value <= most else "**missed**")

    def of(name: str) -> float:
        return seconds(results, name)

    def peak(*names: str) -> float:
        return max(run["megabytes"] for name in names for run in results[name])

    lines = [row("work", "measured", "at most", "target"), row(*["---"] * 4)]
    for form in FORMS:
        times = cold(results, form)
        fastest = min(times[peer] for peer in PEERS if peer in times)
        lines.append(
            target(
                f"cold .{form}, against the floor",
                times["gpusetup"] / times["floor"],
                1.15 if "xz" in form else 1.25,
            )
        )
        lines.append(target(f"cold .{form}, against the fastest peer", times["gpusetup"] / fastest, 1))
    by_hand = of("tar.gz: unpack alone") + of("tar.gz: sha256sum alone")
    for form in ("tar.gz", "run"):
        lines.append(
            target(
                f".{form} from the cache, against `tar xf` plus `sha256sum`",
                of(f"{form}: gpusetup from the cache") / by_hand,
                0.5,
            )
        )
    for name in ("second apply", "second dry-run"):
        lines.append(target(f"{name}, against a bare Python start", of(name) / of("bare Python"), 12))
        lines.append(target(f"{name}, against pyinfra's rerun", of(name) / of("second pyinfra"), 0.1))
    lines.append(
        target("peak memory, one archive", peak(*(f"{form}: gpusetup" for form in FORMS)), 100, " MB")
    )
    lines.append(target("peak memory, one archive of 100,000 files", peak("files-10"), 100, " MB"))
    lines.append(target("peak memory, a 5 GB runfile", peak("5 GB runfile"), 100, " MB"))
    lines.append(target("peak memory, six .tar.xz at once", peak("many archives"), 250, " MB"))
    lines.append(
        target(
            "peak memory, all of CUDA 12.9 with conda-forge's index",
            peak("CUDA from conda-forge"),
            250,
            " MB",
        )
    )
    for what in ("files", "bytes"):
        lines.append(target(f"ten times the {what}", of(f"{what}-10") / of(f"{what}-1"), 12))

    lines += ["", row("command", "median s", "least", "most", "cores busy"), row(*["---"] * 5)]
    for name, runs in results.items():
        spread = [run["seconds"] for run in runs]
        cores = f"{median(run['cpu'] / run['seconds'] for run in runs):.1f}" if "cpu" in runs[0] else ""
        lines.append(row(name, *(f"{value:.3g}" for value in (of(name), min(spread), max(spread))), cores))
    return "\n".join(lines)


def chart(results: Results) -> str:
    groups = {form: cold(results, form) for form in FORMS}
    scale = 430 / max(value for times in groups.values() for value in times.values())
    shapes, y = (
        ['<text x="10" y="22" font-weight="bold">Seconds for a cold install at 40 MiB/s</text>'],
        30,
    )
    for form, times in groups.items():
        y += 12
        shapes.append(f'<text x="10" y="{y + 12}" font-weight="bold">.{form}</text>')
        for tool, value in times.items():
            colour = {"gpusetup": "#2a7d2e", "floor": "#cccccc"}.get(tool, "#7a8ca3")
            shapes.append(f'<text x="160" y="{y + 12}" text-anchor="end">{tool}</text>')
            shapes.append(f'<rect x="168" y="{y}" width="{value * scale:.0f}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{174 + value * scale:.0f}" y="{y + 12}">{value:.1f}</text>')
            y += 19
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="650" height="{y + 10}"'
    head += ' font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>", ""])
