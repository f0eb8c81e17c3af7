// A clang plug-in that keeps all of clang-tidy's checks out of system headers. clang-tidy 19 drops
// what it finds there, but looks all the same, which takes most of its time.

#include <memory>
#include <string>
#include <vector>

#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/Frontend/FrontendPluginRegistry.h>

namespace {

class own_code_only final : public clang::ASTConsumer {
public:
  void HandleTranslationUnit(clang::ASTContext& unit) override {
    const auto& sources = unit.getSourceManager();
    std::vector<clang::Decl*> own;
    // This leaves the precompiled header unread.
    for (auto* each : unit.getTranslationUnitDecl()->noload_decls()) {
      if (!sources.isInSystemHeader(sources.getExpansionLoc(each->getLocation()))) {
        own.push_back(each);
      }
    }
    unit.setTraversalScope(own);
  }
};

class before_the_checks final : public clang::PluginASTAction {
public:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance&,
                                                        llvm::StringRef) override {
    return std::make_unique<own_code_only>();
  }

  bool ParseArgs(const clang::CompilerInstance&, const std::vector<std::string>&) override {
    return true;
  }

  ActionType getActionType() override { return AddBeforeMainAction; }
};

const clang::FrontendPluginRegistry::Add<before_the_checks> registered("gpubridge-own-code-only",
                                                                       "Own code only");

} // namespace
