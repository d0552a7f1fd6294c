# Writes NAME.csv and NAME.json into the working directory: `Rscript make.R`, or `Rscript make.R NAME ...` for some.
# It stops if two routes to a number disagree.
suppressMessages({library(survey); library(jsonlite)})

# ---- Data, trees and plain fits ----

sorted <- function(x) sort(unique(x), method = "radix")  # code-point order; drops NA
named <- function(x, names) as.list(setNames(as.vector(x), names))
chain <- function(k) if (length(k) == 1) k else list(k[1], chain(k[-1]))
splits <- function(t) if (!is.list(t)) list() else
  c(list(list(left = unlist(t[[1]]), right = unlist(t[[2]]))), splits(t[[1]]), splits(t[[2]]))
dataset <- function(name, package, item = name) {
  e <- new.env(); data(list = name, package = package, envir = e); as.data.frame(e[[item]])
}
agree <- function(what, a, b, tol) {
  gap <- max(abs(a - b) / pmax(1, abs(b))); message(sprintf("  %-52s %.1e", what, gap)); stopifnot(gap < tol)
}

# Everything is computed from the CSV as read back. Factors get formulaic's column names.
as_read <- function(file) {
  d <- read.csv(file, na.strings = "")
  for (v in names(d)[sapply(d, is.character)]) {
    k <- sorted(d[[v]]); d[[v]] <- factor(d[[v]], k)
    contrasts(d[[v]]) <- structure(contr.treatment(k), dimnames = list(k, paste0("[T.", k[-1], "]")))
  }
  d
}
design_matrix <- function(m, d = m$d) {
  X <- model.matrix(m$terms, model.frame(m$terms, d, na.action = na.pass)); colnames(X)[1] <- "Intercept"; X
}

tight <- glm.control(epsilon = 1e-14, maxit = 100)

# Vectors over all coefficients run through the terms of stage 0, then those of stage 1, and so on.
by_stage <- function(m, ...) lapply(seq_along(m$stages), function(s)
  c(lapply(m$stages[[s]], I), lapply(list(...), function(v) named(v[m$stage == s], m$names))))
joint <- function(m, V) list(stage = m$stage - 1, name = rep(m$names, length(m$stages)), matrix = matrix(V, nrow(V)))
columns_of <- function(m, term, stages = seq_along(m$stages))
  which(m$assign == match(term, labels(m$terms)) & m$stage %in% stages)

case <- function(name, kind, description, source, data, formula, tree, ...) {
  wanted <- commandArgs(TRUE)
  if (length(wanted) && !name %in% wanted) return(invisible())
  message(name); set.seed(1); file <- paste0(name, ".csv")
  write.csv(data, file, row.names = FALSE, quote = FALSE, na = "")
  f <- as.formula(formula)
  m <- list(d = as_read(file), response = all.vars(f)[1], terms = delete.response(terms(f)), stages = splits(tree),
            classes = sorted(unlist(tree)))
  stopifnot(setequal(levels(m$d[[m$response]]), m$classes))
  X <- design_matrix(m); m$names <- colnames(X); m$assign <- rep(attr(X, "assign"), length(m$stages))
  m$stage <- rep(seq_along(m$stages), each = ncol(X))
  head <- list(name = name, kind = kind, description = description, source = source, data = file, formula = formula,
               response = m$response, classes = m$classes, tree = tree, n_rows = nrow(m$d))
  write_json(c(head, get(paste0("make_", kind))(m, ...)), paste0(name, ".json"), auto_unbox = TRUE, digits = NA,
             pretty = 1, null = "null", na = "null")
}

# ---- Surveys ----

# `a` holds the arguments of SurveyDesign.
survey_design <- function(a, d) {
  column <- function(v) if (!is.null(v)) reformulate(v)
  if (is.null(a$replicates))
    return(svydesign(column(a$psu), strata = column(a$strata), weights = column(a$weights), fpc = column(a[["fpc"]]),
                     data = d, nest = TRUE))
  suppressWarnings(svrepdesign(
    data = d, weights = column(a$weights), repweights = as.matrix(d[a$replicates]), combined.weights = TRUE,
    type = if (a$method == "SDR") "successive-difference" else a$method, rho = a$rho, scale = a[["scale"]],
    rscales = a$rscales, mse = isTRUE(a$mse)))
}
replicate_columns <- function(design, prefix, ...) {
  w <- round(weights(as.svrepdesign(design, ...), "analysis"), 9)
  setNames(as.data.frame(unclass(w)), paste0(prefix, seq_len(ncol(w))))
}

survey_fit <- function(m, a, subset, tests) {
  old <- options(survey.lonely.psu = if (is.null(a$lonely)) "fail" else a$lonely); on.exit(options(old))
  d <- m$d; X <- design_matrix(m); y <- d[[m$response]]
  used <- complete.cases(X, y) & (if (is.null(subset)) TRUE else d[[subset]] == 1)
  rows <- lapply(m$stages, function(s) used & y %in% unlist(s))
  fits <- Map(function(s, r) {
    d$z <- +(y %in% s$left); domain <- survey_design(a, d)[r, ]; f <- reformulate(labels(m$terms), "z")
    call <- bquote(svyglm(.(f), domain, family = quasibinomial(), control = .(tight)))
    call$start <- coef(eval(call))
    if (!is.null(a$replicates)) call$return.replicates <- TRUE
    g <- eval(call); stopifnot(g$converged, abs(g$linear.predictors) < 15); g$degf <- degf(domain); g
  }, m$stages, rows)
  b <- unlist(lapply(fits, coef)); design <- survey_design(a, d)
  if (is.null(a$replicates)) {
    # What svyglm(influence = TRUE) means to return; that option fails in survey 4.1-1.
    influence <- do.call(cbind, Map(function(g, r) {
      U <- matrix(0, nrow(d), ncol(X)); U[r, ] <- (X[r, ] * resid(g, "working") * g$weights) %*% g$naive.cov; U
    }, fits, rows))
    V <- svyrecvar(influence, design$cluster, design$strata, design$fpc)
    long <- d[rep(seq_len(nrow(d)), length(rows)), ]; X[is.na(X)] <- 0; Z <- diag(length(rows)) %x% X
    colnames(Z) <- paste0("Z", seq_len(ncol(Z))); long <- cbind(long, Z)
    long$z <- unlist(lapply(m$stages, function(s) +(y %in% s$left)))
    whole <- eval(bquote(svyglm(.(reformulate(c("0", colnames(Z)), "z")), survey_design(a, long)[unlist(rows), ],
                                family = quasibinomial(), control = .(tight), start = .(b))))
    agree("joint covariance against one stacked svyglm", V, vcov(whole), 1e-8)
  } else {
    replicates <- do.call(cbind, lapply(fits, `[[`, "replicates")); stopifnot(abs(replicates) < 15)
    V <- svrVar(replicates, design$scale, design$rscales, mse = design$mse, coef = b)
  }
  agree("errors against each stage's svyglm", sqrt(diag(V)), unlist(lapply(fits, SE)), 1e-8)
  se <- sqrt(diag(V)); df <- sapply(fits, `[[`, "degf")[m$stage]
  wald <- function(term) { j <- columns_of(m, term)
    list(term = term, chisq = drop(b[j] %*% solve(V[j, j], b[j])), df_num = length(j)) }
  list(design = a, subset = subset, n = sum(used), df_design = degf(design),
       stages = by_stage(m, coef = b, se = se, df = df, p = 2 * pt(-abs(b / se), df),
                         conf_low = b - qt(0.975, df) * se, conf_high = b + qt(0.975, df) * se),
       vcov = joint(m, V), tests = lapply(tests, wald))
}
make_survey <- function(m, designs, subset, tests)
  list(fits = c(lapply(designs, survey_fit, m = m, subset = subset, tests = tests),
                list(survey_fit(m, designs[[1]], NULL, tests))))

# ---- The cases ----

nhanes_rows <- function() with(dataset("nhanes", "survey"), data.frame(
  stratum = SDMVSTRA, psu = SDMVPSU, wt = round(WTMEC2YR), race = c("H", "W", "B", "O")[race], chol = HI_CHOL,
  sex = c("M", "F")[RIAGENDR], age = c(10, 30, 50, 70)[agecat], adult = +(as.integer(agecat) > 1)))

case("nhanes", "survey", "Race in NHANES 2009-10: strata, PSUs, a subset, missing values and a lonely PSU.", "survey::nhanes",
     transform(nhanes_rows(), split = ifelse(stratum == 86 & psu == 3, 99, stratum)),
     "race ~ age + sex + chol", list("W", list("H", list("B", "O"))), subset = "adult", tests = c("age", "chol"),
     designs = list(list(weights = "wt", strata = "stratum", psu = "psu"),
                    list(weights = "wt", strata = "split", psu = "psu", lonely = "adjust"),
                    list(weights = "wt", strata = "split", psu = "psu", lonely = "certainty")))

case("nhanes_replicates", "survey", "Every tenth row of NHANES 2009-10, with Fay's and jackknife weights.", "survey::nhanes", {
  d <- nhanes_rows(); d <- d[seq(1, nrow(d), 10), ]; d$psu <- pmin(d$psu, 2); d$wt <- 10 * round(d$wt / 10)
  d$race[d$race == "O"] <- "B"; design <- svydesign(~psu, strata = ~stratum, weights = ~wt, data = d, nest = TRUE)
  cbind(d, replicate_columns(design, "fay", type = "Fay", fay.rho = 0.3), replicate_columns(design, "jk", type = "JKn"))
}, "race ~ age + sex", chain(c("W", "H", "B")), subset = "adult", tests = "age",
designs = list(list(weights = "wt", strata = "stratum", psu = "psu"),
               list(weights = "wt", replicates = paste0("fay", 1:16), method = "Fay", rho = 0.3),
               list(weights = "wt", replicates = paste0("fay", 1:16), method = "Fay", rho = 0.3, mse = TRUE),
               list(weights = "wt", replicates = paste0("jk", 1:30), method = "JKn", rscales = rep(0.5, 30))))

api_rows <- function(d) with(d, data.frame(
  type = stype, district = dnum, school = snum, wt = round(pw, 2), n_psu = fpc, meals, mobility,
  growth = cut(growth, c(-Inf, 20, 45, Inf), c("low", "middle", "high")), large = +(enroll >= 300)))

case("apistrat", "survey", "Schools sampled by type, with an fpc and bootstrap weights.", "survey::apistrat", {
  d <- api_rows(dataset("api", "survey", "apistrat")); d$fraction <- ave(d$wt, d$type, FUN = length) / d$n_psu
  cbind(d, round(replicate_columns(svydesign(~school, strata = ~type, weights = ~wt, data = d), "boot",
                                   type = "subbootstrap", replicates = 50), 2))
}, "growth ~ meals + mobility", chain(c("low", "middle", "high")), subset = "large", tests = "meals",
designs = list(list(weights = "wt", strata = "type", psu = "school", fpc = "n_psu"),
               list(weights = "wt", strata = "type", psu = "school", fpc = "fraction"),
               list(weights = "wt", replicates = paste0("boot", 1:50), method = "bootstrap")))

case("apiclus1", "survey", "All schools of 15 sampled districts, with an fpc and jackknife weights.", "survey::apiclus1", {
  d <- api_rows(dataset("api", "survey", "apiclus1"))
  cbind(d, replicate_columns(svydesign(~district, weights = ~wt, data = d), "jk", type = "JK1"))
}, "growth ~ meals + mobility", chain(c("low", "middle", "high")), subset = "large", tests = "meals",
designs = list(list(weights = "wt", psu = "district", fpc = "n_psu"),
               list(weights = "wt", replicates = paste0("jk", 1:15), method = "JK1"),
               list(weights = "wt", replicates = paste0("jk", 1:15), method = "JK1", scale = 14 / 15 * (1 - 15 / 757), mse = TRUE)))
