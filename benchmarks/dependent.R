# The peers of dependent.py: one model for each stage of the chain. It writes their estimates, errors and degrees of
# freedom, and prints the seconds that they took.
# Arguments: the job, the formula, a file of doubles row by row, its columns' names, and the file to write.
args <- commandArgs(trailingOnly = TRUE)
columns <- strsplit(args[4], ",")[[1]]
values <- readBin(args[3], "double", file.size(args[3]) / 8)
data <- as.data.frame(matrix(values, ncol = length(columns), byrow = TRUE, dimnames = list(NULL, columns)))
stages <- head(sort(unique(data$y)), -1)
stage_formula <- function(stage) update(as.formula(args[2]), bquote(I(y == .(stage)) ~ .))

survey_loop <- function(design) {
  lapply(stages, function(stage) {
    domain <- design[data$y >= stage, ]
    fit <- survey::svyglm(stage_formula(stage), domain, family = quasibinomial())
    data.frame(estimate = coef(fit), std_err = survey::SE(fit), df = survey::degf(domain))
  })
}

# clubSandwich whitens a glm in another way, so it gets the weighted least squares that the logit converges to.
club_loop <- function() {
  lapply(stages, function(stage) {
    rows <- data[data$y >= stage, ]
    logit <- glm(stage_formula(stage), binomial(), rows, control = list(epsilon = 1e-12))
    p <- fitted(logit)
    root <- sqrt(p * (1 - p))
    response <- root * logit$linear.predictors + (logit$y - p) / root
    design <- root * model.matrix(logit)
    test <- clubSandwich::coef_test(lm(response ~ 0 + design), vcov = "CR2", cluster = rows$cluster)
    data.frame(estimate = test$beta, std_err = test$SE, df = test$df)
  })
}

invisible(loadNamespace(if (args[1] == "CR2") "clubSandwich" else "survey"))
taken <- system.time(answer <- switch(args[1],
  linearised = survey_loop(survey::svydesign(~psu, strata = ~stratum, weights = ~weight, nest = TRUE, data = data)),
  replicates = survey_loop(survey::svrepdesign(
    data = data, weights = ~weight, repweights = "^rep", type = "Fay", rho = 0.5, combined.weights = TRUE
  )),
  CR2 = club_loop()
))
write.csv(do.call(rbind, answer), args[5], row.names = FALSE)
cat(taken[["elapsed"]])
