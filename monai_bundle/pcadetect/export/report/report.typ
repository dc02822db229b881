// The layout of report.pdf. Its input is a document.Report, with a file name in place of each image.
#let report = json(bytes(sys.inputs.report))
#let (grey, line-grey, amber) = (rgb("#55606f"), rgb("#ccd3dc"), rgb("#a85f00"))
#let note(body) = text(size: 8pt, fill: grey, body)

#let render-paragraph(item) = if item.style == "caution" {
  block(width: 100%, inset: 6pt, fill: rgb("#fff4e0"), stroke: (left: 3pt + amber), item.text)
} else if item.style == "strong" {
  par(text(size: 11.5pt, weight: "bold", item.text))
} else if item.style == "note" { par(note(item.text)) } else { par(item.text) }

#let render-facts(item) = if item.layout == "row" {
  grid(
    columns: item.pairs.len() * (auto,), column-gutter: 1fr, inset: (right: 6pt), row-gutter: 4pt,
    ..item.pairs.keys().map(note), ..item.pairs.values().map(value => text(size: 10.5pt, weight: "bold", value))
  )
} else {
  grid(
    columns: if item.layout == "columns" { (auto, 1fr, auto, auto) } else { (auto, 1fr) },
    column-gutter: 8pt, row-gutter: 4.5pt,
    inset: (x, y) => if x == 3 { (right: 8mm) } else { 0pt },
    ..item.pairs.pairs().map(((label, value)) => (text(fill: grey, label), value)).flatten()
  )
}

// Each column's width follows its longest cell, within limits, so that the table spans the page.
#let render-table(item) = {
  let get-width((x, heading)) = {
    let lengths = item.rows.map(row => row.at(x).clusters().len()) + heading.split().map(word => word.len())
    (calc.min(calc.max(0, ..lengths), 70) + 4) * 1fr
  }
  table(
    columns: item.headings.enumerate().map(get-width), inset: (x: 4pt, y: 3.5pt),
    align: (x, y) => if y == 0 { bottom } else { top },
    stroke: (x, y) => (bottom: 0.4pt + line-grey),
    fill: (x, y) => if x == item.coloured_column and y > 0 and item.row_colours.len() > 0 { rgb(item.row_colours.at(y - 1)) },
    table.header(..item.headings.map(note)), ..item.rows.flatten()
  )
}

#let render-figures(item) = grid(
  columns: item.column_count * (1fr,), gutter: 3pt,
  ..item.figures.map(figure => block(breakable: false, stack(
    spacing: 3pt, image(figure.file, width: 100%, alt: figure.caption), note(figure.caption)
  )))
)

#let renderers = (paragraph: render-paragraph, facts: render-facts, table: render-table, figures: render-figures)
#let render-blocks(items) = for item in items { renderers.at(item.kind)(item) }
#let render-sections(sections) = for section in sections {
  block(width: 100%, above: 11pt, breakable: not section.keep_together, {
    heading(section.title)
    render-blocks(section.blocks)
  })
}

#set document(title: report.title)
#set text(font: "Libertinus Serif", size: 10pt, lang: "en", hyphenate: false)
#set par(leading: 0.5em, spacing: 0.7em)
#set page(
  paper: "a4", margin: (x: 14mm, top: 15mm, bottom: 15mm),
  header: context if here().page() > 1 { note(report.patient) },
  footer: context note[#report.title #h(1fr) Page #counter(page).display("1 of 1", both: true)],
)
#show heading: it => block(
  width: 100%, below: 6pt, inset: (bottom: 3pt), stroke: (bottom: 0.5pt + line-grey), sticky: true,
  text(size: 11pt, fill: rgb("#24476f"), it.body)
)

#text(size: 17pt, weight: "bold", fill: if report.is_draft { amber } else { black }, report.title)
#h(1fr) #note(report.disclaimer)

#render-blocks(report.header)
#render-sections(report.summary)
#pagebreak()
#render-sections(report.details)
#pagebreak()
#render-sections(report.appendix)
