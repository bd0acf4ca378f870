const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
document.documentElement.classList.toggle("dark-mode", (localStorage.theme ?? system) === "dark");

// Without `validatorUrl: null`, Swagger UI would show the document to a validator on the internet.
SwaggerUIBundle({
  url: "openapi.json",
  domNode: document.body.appendChild(document.createElement("main")),
  validatorUrl: null,
  showExtensions: true,
  defaultModelsExpandDepth: 0,
});
