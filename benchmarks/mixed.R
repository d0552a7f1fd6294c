# Rscript mixed.R JOB OUT: writes a data set, or a fit's coefficients and errors, and prints the seconds that it took.
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]

dataset <- function(name, package) get(data(list = name, package = package, envir = environment()))

# The rows that reach each stage of a chain, and whether they stop there.
stages <- function(rows, response) {
  rank <- as.integer(factor(rows[[response]]))
  lapply(seq_len(max(rank) - 1), function(s) cbind(rows, stage = s, stops = rank == s)[rank >= s, ])
}

numbers <- function(table) data.frame(estimate = table[, 1], std_err = table[, 2])

rows <- if (job %in% c("Chem97", "glmer")) dataset("Chem97", "mlmRev") else dataset("VerbAgg", "lme4")
if (job %in% c("glmer", "glmmTMB")) invisible(loadNamespace(if (job == "glmer") "lme4" else job))
taken <- system.time(answer <- switch(job,
  glmer = do.call(rbind, lapply(stages(rows, "score"), function(own) {
    fit <- lme4::glmer(stops ~ gcsecnt + gender + age + (1 | school), own, binomial, nAGQ = 9)
    numbers(coef(summary(fit)))
  })),
  glmmTMB = {
    stacked <- transform(do.call(rbind, stages(rows, "resp")), stage = factor(stage))
    formula <- stops ~ 0 + stage + stage:(Anger + Gender + btype + situ) + (0 + stage | id)
    found <- numbers(coef(summary(glmmTMB::glmmTMB(formula, stacked, binomial)))$cond)
    found[order(substr(rownames(found), 1, 6)), ]
  },
  rows
))
write.csv(answer, arguments[2], row.names = FALSE)
cat(taken[["elapsed"]])
