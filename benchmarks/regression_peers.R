# Times nnet and glmnet for regression_peers.py. Arguments: counts, sheet, penalties, output.
arguments <- commandArgs(trailingOnly = TRUE)
counts <- as.matrix(read.csv(arguments[1], row.names = 1))
sheet <- read.csv(arguments[2], row.names = 1, colClasses = "factor")
penalties <- scan(arguments[3], quiet = TRUE)
found <- list()

timed <- function(work, repeats) {
  seconds <- Inf
  for (i in seq_len(repeats)) {
    time <- system.time(value <- work())
    seconds <- min(seconds, time[["user.self"]] + time[["sys.self"]])
  }
  list(seconds = seconds, value = value)
}

if (requireNamespace("nnet", quietly = TRUE)) {
  models <- c(plain = "0 + Specimen + Protocol", lab = "0 + Specimen + Protocol + Lab")
  for (model in names(models)) {
    formula <- as.formula(paste("counts ~", models[[model]]))
    found[[model]] <- timed(function() {
      nnet::multinom(formula, sheet, maxit = 5000, reltol = 1e-10, MaxNWts = 3000,
                     trace = FALSE)$value
    }, 1)
  }
}

if (requireNamespace("glmnet", quietly = TRUE)) {
  # glmnet divides the likelihood by the number of reads.
  x <- model.matrix(~ Specimen + Protocol, sheet)[, -1]
  lambda <- penalties / sum(counts)
  path <- timed(function() {
    glmnet::glmnet(x, counts, family = "multinomial", alpha = 0, lambda = lambda,
                   standardize = FALSE, thresh = 1e-10, maxit = 1e7)
  }, 3)
  shares <- predict(path$value, x, type = "response")
  squares <- Reduce(`+`, lapply(path$value$beta, function(b) colSums(as.matrix(b)^2)))
  loss <- apply(shares, 3, function(p) -sum((counts * log(p))[counts > 0]))
  found$ridge <- list(seconds = path$seconds, value = unname(loss + penalties / 2 * squares))
}
writeLines(jsonlite::toJSON(found, auto_unbox = TRUE, digits = NA), arguments[4])
