"""From a public data file to a paper's tables, figure and checks. The data's credit is in data/README.md."""

import covastats as cs
from covastats.report import Figure, Paragraph

data = cs.read_table("reports/data/womenlf.csv", others="infer")
names = {"fulltime": "full-time", "parttime": "part-time", "not.work": "at home"}
data["partic"] = data["partic"].astype(str).map(names)
tree = cs.Tree.parse("((full-time,part-time)working,'at home')")
labels = {"partic": "Work", "hincome": "Husband's income ($000)", "children": "Children", "region": "Region"}
crude = [cs.COVA.from_formula(f"partic ~ {x}", data, tree).fit() for x in ("hincome", "children", "region")]
adjusted = cs.COVA.from_formula("partic ~ hincome + children + region", data, tree).fit()
checks = adjusted.diagnose()

table1 = cs.class_table(adjusted, labels=labels, title="Women in Canada in 1977, by their work.")
models = {"Crude": crude, "Adjusted": adjusted}
table2 = cs.table(models, odds_ratios=True, labels=labels, title="Crude and adjusted odds ratios by stage.")
table1.save("reports/women_table1.docx")
table2.save("reports/women_table2.docx")
effects = adjusted.get_margeff(variables="children", between={"hincome": (10, 20)})
caption = "Changes in probability, with 95% intervals: from no children, and from an income of $10,000."
figure = Figure.draw(lambda ax: cs.plots.marginal_effects(effects, labels=labels, ax=ax), caption)
shares = Figure.draw(lambda ax: cs.plots.checks(checks, labels=labels, ax=ax), str(checks).splitlines()[0])
parts = [table1, table2, figure, shares, *(Paragraph(str(text)) for text in checks.findings + checks.notes)]
cs.write_report(parts, "reports/women.pdf", title="Who works, and who works full-time?")
